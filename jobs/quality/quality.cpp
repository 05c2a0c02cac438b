#include <opdiff/jobs/quality/quality.h>

#include <opdiff/core/child.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/quality/allowance.h>
#include <opdiff/jobs/quality/scores.h>
#include <opdiff/jobs/signoff/record.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <set>

namespace opdiff {
namespace quality {
namespace {

using Words = std::vector<std::string>;

Check check_record(const std::string& file) {
  const SignoffRecord record = read_signoff(file);
  if (!record.is_intact)
    return {file, Verdict::unjudged, "it has been edited, and explains nothing"};
  if (record.verdict != Verdict::passed)
    return {file, record.verdict, "it did not pass, and explains nothing"};
  Words kernels;
  for (const SignedSection& section : record.sections)
    kernels.push_back(fmt::format("{} {} {}", section.target, section.op, section.path));
  return {file, Verdict::passed,
          fmt::format("passed on {}, for {}", record.date, fmt::join(kernels, ", ")),
          "digest " + record.digest};
}

bool is_wanted(const Words& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return selects(pattern, name); });
}

/// Each metric's scores, in the order of their names.
class Pool {
 public:
  explicit Pool(const QualityRequest& request) : request_(request) {}

  /// Gives those that are wanted, as text.
  Words add(const Scores& scores, Side side) {
    Words added;
    for (Score score : scores) {
      if (score.name.empty()) score.name = "score";
      if (side == Side::unstated && score.side == Side::unstated) {
        throw UsageError(
            "a file that is given alone needs columns called before and after, or one that holds "
            "those words; otherwise give two files");
      }
      // A file that has both sides may be given for each.
      if (side != Side::unstated && score.side != Side::unstated && score.side != side) continue;
      if (side != Side::unstated) score.side = side;
      names_.insert(score.name);
      if (!request_.metrics.empty() && !is_wanted(request_.metrics, score.name)) continue;
      if (!score.problem.empty()) throw UsageError(score.problem);
      added.push_back(fmt::format("{} {}", score.name, score.value));
      metrics[score.name].push_back(score);
    }
    return added;
  }

  void require(const Words& patterns) const {
    for (const std::string& pattern : patterns) {
      if (std::ranges::any_of(names_, [&](const auto& name) { return selects(pattern, name); }))
        continue;
      throw UsageError(fmt::format("no metric is called '{}'; there are {:.1000}", pattern,
                                   fmt::to_string(fmt::join(names_, ", "))));
    }
  }

  std::map<std::string, Scores> metrics;

 private:
  const QualityRequest& request_;
  std::set<std::string> names_;
};

void run_once(const QualityRequest& request, Side side, int repeat, Pool& pool) {
  const std::string& command = (side == Side::before ? request.before : request.after).command;
  if (command.empty()) return;
  const std::string source =
      fmt::format("run {} {}", repeat, side == Side::before ? "before" : "after");
  const Captured captured = run_program(
      {{"/bin/sh", "-c", command}, {}, {{"OPDIFF_REPEAT", std::to_string(repeat)}}}, INFINITY);
  if (!captured.ending.succeeded()) {
    const std::string& errors = captured.errors;
    request.notify(errors.substr(errors.size() - std::min<std::size_t>(errors.size(), 2000)));
    throw UsageError(fmt::format("{} {}", source, captured.ending.text()));
  }
  const Scores scores = parse_scores(captured.output, "the output of " + source);
  std::set<std::string> names;
  for (const Score& score : scores) {
    if (!names.insert(score.name).second)
      throw UsageError(fmt::format("{} gave '{}' more than once", source, score.name));
  }
  request.notify(fmt::format("{}: {}", source, fmt::join(pool.add(scores, side), ", ")));
}

/// Why the scores cannot be set against each other, if so.
std::string obstacle_in(const Scores& scores, const Comparison& comparison) {
  std::set<std::string> setups;
  std::map<Side, std::set<std::string>> models;
  for (const Score& score : scores) {
    if (!score.setup.empty()) setups.insert(score.setup);
    if (!score.model.empty()) models[score.side].insert(score.model);
  }
  if (comparison.before.empty() || comparison.after.empty())
    return fmt::format("it has no score {}", comparison.before.empty() ? "before" : "after");
  if (setups.size() > 1) return fmt::format("the runs differ: {}", fmt::join(setups, " against "));
  for (const auto& [side, names] : models) {
    if (names.size() > 1)
      return fmt::format("one side mixes the models {}", fmt::join(names, ", "));
  }
  const auto [least, most] = std::ranges::minmax(scores, {}, &Score::value);
  if (least.value > 0 && least.value <= 1 && most.value > std::max(1.0, 20 * least.value) &&
      most.value <= 100) {
    return fmt::format(
        "{:g} and {:g} look like a fraction and a percentage; write percentages with "
        "%, in their cells or their heading",
        least.value, most.value);
  }
  if (std::min(comparison.before.size(), comparison.after.size()) >= least_repeats) return "";
  return fmt::format(
      "too few repeats cannot judge: it has {} before and {} after, and needs {} of each",
      comparison.before.size(), comparison.after.size(), least_repeats);
}

Comparison gather(const std::string& name, const Scores& scores, const QualityRequest& request) {
  Comparison comparison{name};
  comparison.better = direction_of(name);
  for (const Score& score : scores) {
    (score.side == Side::before ? comparison.before : comparison.after).push_back(score.value);
    if (score.better != Better::unknown) comparison.better = score.better;
    comparison.sampling = std::max(comparison.sampling, score.sampling);
  }
  if (is_wanted(request.higher_is_better, name)) comparison.better = Better::higher;
  if (is_wanted(request.lower_is_better, name)) comparison.better = Better::lower;
  comparison.reason = obstacle_in(scores, comparison);
  return comparison;
}

/// A broken evaluation gives zeros, and they would pass as no change, or as a loss that vanished.
/// Only a rate of errors may well have been 0 all along.
bool rests_on_zeros(const Comparison& comparison) {
  const auto all_zero = [](const auto& scores) {
    return std::ranges::all_of(scores, std::logical_not());
  };
  return all_zero(comparison.after) &&
         (comparison.better != Better::lower || !all_zero(comparison.before) ||
          is_never_zero(comparison.name));
}

void judge(Comparison& comparison, double risk, bool is_tied) {
  const Sample before = sample_of(comparison.before);
  const Sample after = sample_of(comparison.after);
  const double change = comparison.change();
  const double width = half_width(before, after, risk);
  comparison.interval = {change - width, change + width};
  // So that 0.71 less 0.70 is within 0.01.
  const double rounding = 1e-12 * std::max(std::abs(before.mean), std::abs(after.mean));
  const bool differs = std::abs(change) > width + rounding;
  comparison.standing = differs ? Standing::unresolved : Standing::none_shown;
  if (!comparison.allowance) {
    comparison.reason = "state what loss is acceptable with --allow";
    return;
  }
  const double allowance = *comparison.allowance + rounding;
  double loss = std::abs(change);
  if (comparison.better != Better::unknown)
    loss = comparison.better == Better::lower ? change : -change;
  if (loss + width <= allowance && rests_on_zeros(comparison)) {
    comparison.reason =
        "every score after is 0, as from an evaluation that did not run; if that is right, leave "
        "it out with --metric";
  } else if (loss + width <= allowance) {
    comparison.verdict = Verdict::passed;
    // A gain beyond the allowance is no loss, but rounding does not account for it either.
    const bool is_within = std::abs(change) + width <= allowance;
    comparison.reason = is_within ? "within the allowance" : "no loss beyond the allowance";
    if (differs && is_within && is_tied) comparison.standing = Standing::explained;
  } else if (loss - width > allowance) {
    comparison.verdict = Verdict::failed;
    comparison.reason = comparison.better == Better::unknown
                            ? "beyond the allowance, which holds both ways until "
                              "--higher-is-better or --lower-is-better names it"
                            : "worse by more than the allowance";
  } else {
    const auto repeats = repeats_for(before, after, risk, std::abs(allowance - loss));
    comparison.reason = fmt::format(
        "too few repeats cannot judge: the interval straddles the allowance, and it would take {}",
        repeats ? fmt::format("about {} on each side", *repeats) : "over 1000");
  }
}

Pool collect(const QualityRequest& request, Words patterns) {
  for (const Words* more : {&request.metrics, &request.higher_is_better, &request.lower_is_better})
    patterns.insert(patterns.end(), more->begin(), more->end());
  Pool pool(request);
  pool.add(read_scores(request.both), Side::unstated);
  pool.add(read_scores(request.before.files), Side::before);
  pool.add(read_scores(request.after.files), Side::after);
  // In turns, so that a drift of the machine falls on both.
  for (int repeat = 1; repeat <= request.repeats; ++repeat) {
    for (const Side side : {Side::before, Side::after}) run_once(request, side, repeat, pool);
    if (repeat == 1) pool.require(patterns);
  }
  if (pool.metrics.empty()) throw UsageError("each file has only the other side's scores");
  // Bare numbers are the other side's one metric.
  if (auto& metrics = pool.metrics; metrics.size() == 2 && metrics.contains("score")) {
    const Scores& bare = metrics["score"];
    Scores& named =
        (metrics.begin()->first == "score" ? *metrics.rbegin() : *metrics.begin()).second;
    if (!contains(named, bare[0].side, &Score::side) &&
        !contains(bare, named[0].side, &Score::side)) {
      for (Score score : bare) {
        score.better = Better::unknown;
        named.push_back(score);
      }
      metrics.erase("score");
    }
  }
  return pool;
}

void validate(const QualityRequest& request) {
  for (const ScoreSource* source : {&request.before, &request.after}) {
    if (request.both.empty() && source->files.empty() && source->command.empty())
      throw UsageError("give the scores before and after: two files or folders, or commands");
    if (!source->command.empty() && request.allowances.empty())
      throw UsageError("state what loss is acceptable with --allow, before the commands are run");
  }
}

}  // namespace
}  // namespace quality

Document compare_quality(const QualityRequest& request) {
  using namespace quality;
  validate(request);
  double confidence = number_in(request.confidence).value_or(Number()).value;
  if (confidence > 1) confidence /= 100;
  if (confidence < 0.5 || confidence > 0.9999)
    throw UsageError(fmt::format("--confidence takes 50% to 99.99%, not '{}'", request.confidence));
  std::vector<Allowance> allowances;
  Words patterns;
  for (const std::string& text : request.allowances)
    patterns.push_back(allowances.emplace_back(parse_allowance(text)).pattern);
  std::vector<Check> records(request.records.size());
  std::ranges::transform(request.records, records.begin(), check_record);
  const bool is_tied = verdict_of({{.checks = records}}) == Verdict::passed;

  std::vector<Comparison> comparisons;
  for (const Pool pool = collect(request, patterns); const auto& [name, scores] : pool.metrics) {
    Comparison& comparison = comparisons.emplace_back(gather(name, scores, request));
    const Allowance* allowance = allowance_for(name, allowances);
    if (allowance != nullptr && comparison.reason.empty())
      comparison.allowance = amount_for(*allowance, comparison);
  }
  // Bonferroni's share, or many metrics would show a difference by chance.
  const double risk = (1 - confidence) /
                      static_cast<double>(std::ranges::count(comparisons, "", &Comparison::reason));
  for (Comparison& comparison : comparisons) {
    if (comparison.reason.empty()) judge(comparison, risk, is_tied);
  }
  return document_of(comparisons, records, confidence);
}

}  // namespace opdiff
