// Judges kernels, then times them: alone, against a baseline, or in turn with an old build.
#include <opdiff/check/judge.h>
#include <opdiff/core/disk.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/regression/bench.h>
#include <opdiff/jobs/regression/cases.h>
#include <opdiff/jobs/regression/measure.h>
#include <opdiff/jobs/regression/standing.h>
#include <opdiff/jobs/regression/timing.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff::regression {
namespace {

constexpr double seconds_to_time = 1;
/// No verdict is drawn from less, since a disturbance can favour one side for a moment.
constexpr double seconds_between_looks = 0.25;
constexpr Index rounds_to_time = 10;

/// Why a kernel is not timed.
struct Refusal {
  Series::State state;
  std::string message;
};

/// The new build, and the old one if there is one.
struct Builds {
  explicit Builds(const Bench& bench) : now(make_plan(bench.request)) {
    if (bench.against.empty()) return;
    Request request = bench.request;
    request.targets = {bench.against};
    before = make_plan(request);
  }

  /// The old build's section for the same operator and path; null if it has none.
  [[nodiscard]] const SectionPlan* rival_of(const SectionPlan& section) const {
    // One target may have several kernels there, and the other is then likely to as well.
    const auto is_alike = [&](const SectionPlan& other) {
      return other.op == section.op && other.path.name == section.path.name;
    };
    Index earlier = 0;
    for (const SectionPlan* other = now.sections.data(); other != &section; ++other)
      earlier += static_cast<Index>(other->target == section.target && is_alike(*other));
    const SectionPlan* found = nullptr;
    for (const SectionPlan& other : before.sections) {
      if (is_alike(other) && (earlier-- >= 0)) found = &other;
    }
    return found;
  }

  Plan now;
  Plan before;
};

/// Its libraries are left out, since hashing them can take longer than the timing.
Settings identity_of(const Kernel& kernel) {
  const Snapshot all = inspect(kernel);
  const auto files = std::make_shared<std::vector<LoadedFile>>();
  if (all.files) *files = *all.files;
  std::erase_if(*files,
                [](const LoadedFile& file) { return file.role != LoadedFile::Role::target; });
  return facts_of(Section{.identity = kernel.identity, .snapshot = {all.facts, files}});
}

struct Job {
  std::size_t section;
  Case c;
  Series series;
};

class Session {
 public:
  explicit Session(const Bench& bench) : bench_(bench), builds_(bench) {
    for (const SectionPlan& section : builds_.now.sections) {
      for (const Case& c : timed_cases(section, builds_.rival_of(section), bench.request.sweep))
        add_job(section, c);
    }
  }

  [[nodiscard]] const std::vector<Job>& jobs() const { return jobs_; }
  [[nodiscard]] const Builds& builds() const { return builds_; }

  Standing run(const Job& job, const Baseline* baseline) {
    const SectionPlan& section = builds_.now.sections[job.section];
    const SectionPlan* rival = builds_.rival_of(section);
    Standing standing{job.series};
    std::optional<Refusal> refusal = refusal_of(section, job.c);
    if (!refusal && !bench_.against.empty()) {
      const std::optional<Refusal> old =
          rival != nullptr ? refusal_of(*rival, job.c) : Refusal{{}, "it has no such kernel"};
      if (old) standing.gap = fmt::format("{} cannot be timed: {}", bench_.against, old->message);
    }
    const auto measure = [&] {
      const FloatMode mode;
      const Tensors inputs = section.op->fixtures.inputs_of(job.c);
      standing.now.identity = identity_of(section.kernel);
      standing.now.work = section.op->definition.work(job.c, inputs);
      standing = rival != nullptr && standing.gap.empty()
                     ? interleave(job, inputs, standing)
                     : time_alone(job, inputs, standing, baseline);
    };
    if (const std::optional<Finding> crash = refusal ? std::nullopt : attempt(measure))
      refusal = {Series::State::failed, "while it was timed, a kernel " + crash->message};
    if (!refusal) return standing;
    standing = {job.series};
    standing.now.state = refusal->state;
    standing.now.message = refusal->message;
    return standing;
  }

 private:
  void add_job(const SectionPlan& section, const Case& c) {
    if (!c.far.empty()) throw UsageError("a case with far offsets cannot be timed");
    const std::string name = to_text(c) + (bench_.cache == Cache::cold ? "/cold" : "/warm");
    Series series{section.target, name};
    for (Index count = 2;
         contains(jobs_, series.title(), [](const Job& job) { return job.series.title(); });
         ++count)
      series.name = fmt::format("{} #{}", name, count);
    const Setting* device = find_named(section.kernel.identity, "device");
    series.device = device != nullptr ? device->value : section.kernel.statement.device;
    jobs_.push_back({static_cast<std::size_t>(&section - builds_.now.sections.data()), c, series});
  }

  /// The kernel must pass its suite, and then the case itself.
  std::optional<Refusal> refusal_of(const SectionPlan& section, const Case& c) {
    if (section.whole_suite && !suites_.contains(&section)) {
      SectionPlan plan = section;
      plan.shrinks = false;
      const Report report{.sections = {run_section(plan)}};
      std::optional<Refusal>& refusal = suites_[&section];
      if (report.verdict() != Verdict::passed) {
        refusal = {
            report.verdict() == Verdict::failed ? Series::State::failed : Series::State::skipped,
            report.cause()};
      }
    }
    if (suites_[&section]) return suites_[&section];
    const std::string objection = section.kernel.statement.objection(section.op->definition, c);
    if (!objection.empty()) return Refusal{Series::State::skipped, objection};
    const CaseResult result = judge_case(*section.op, section.kernel, c);
    if (result.status == Status::passed) return {};
    if (result.status == Status::failed)
      return Refusal{Series::State::failed, result.findings.at(0).message};
    return Refusal{Series::State::skipped,
                   fmt::format("{}: {}", name_of(result.status), result.reason)};
  }

  [[nodiscard]] Gauges gauges() const {
    return bench_.save.empty() && bench_.baseline.empty() ? Gauges::off : Gauges::on;
  }

  /// Against a baseline it goes on while the answer is no pass, to outlast a spell of load.
  Standing time_alone(const Job& job, const Tensors& inputs, Standing standing,
                      const Baseline* baseline) const {
    const SectionPlan& section = builds_.now.sections[job.section];
    Rounds rounds({timer_for(*section.op, section.kernel, job.c, inputs)}, bench_.cache, gauges());
    const double budget =
        bench_.seconds.value_or(baseline != nullptr ? seconds_to_compare / 2 : seconds_to_time);
    const Stopwatch stopwatch;
    do {
      rounds.extend(std::min(seconds_to_time, budget - stopwatch.seconds()), rounds_to_time);
      rounds.describe(0, standing.now);
      if (baseline == nullptr) continue;
      standing = baseline->standing_of(standing.now);
      if (!standing.comparison || standing.comparison->speed <= Speed::same ||
          std::isinf(standing.comparison->ratio.high))
        break;
    } while (stopwatch.seconds() < budget);
    return standing;
  }

  /// Until the answer is clear, or the time is up.
  Comparison race(const Builds& builds, const Job& job, const Tensors& inputs,
                  Standing& standing) const {
    const SectionPlan& section = builds.now.sections[job.section];
    const SectionPlan& rival = *builds.rival_of(section);
    Rounds rounds({timer_for(*section.op, section.kernel, job.c, inputs),
                   timer_for(*rival.op, rival.kernel, job.c, inputs)},
                  bench_.cache, gauges());
    const Rules rules = bench_.rules.shared_by(jobs_.size());
    const double budget = bench_.seconds.value_or(seconds_to_compare);
    const Stopwatch stopwatch;
    Comparison comparison;
    do {
      rounds.extend(std::min(seconds_between_looks, budget), least_rounds(rules));
      comparison = compare_rounds(rounds.ratios(), rules);
    } while (comparison.speed == Speed::ambiguous && stopwatch.seconds() < budget);
    rounds.describe(0, standing.now);
    standing.before = {
        .target = rival.target, .name = job.series.name, .identity = identity_of(rival.kernel)};
    rounds.describe(1, *standing.before);
    return comparison;
  }

  /// One process can be slower than its twin for as long as it lives, through where its memory
  /// fell. So "slower" must hold in a second pair.
  Standing interleave(const Job& job, const Tensors& inputs, Standing standing) {
    Comparison comparison = race(builds_, job, inputs, standing);
    if (comparison.speed == Speed::slower) {
      if (!again_) again_.emplace(bench_);
      const Ratio first = comparison.ratio;
      comparison = race(*again_, job, inputs, standing);
      if (comparison.speed != Speed::slower) {
        comparison = {Speed::ambiguous,
                      {comparison.ratio.value, std::min(first.low, comparison.ratio.low),
                       std::max(first.high, comparison.ratio.high)},
                      "it was slower once, and not when both builds were loaded afresh"};
      }
    }
    standing.comparison = comparison;
    return standing;
  }

  const Bench& bench_;
  Builds builds_;
  std::optional<Builds> again_;
  std::vector<Job> jobs_;
  std::map<const SectionPlan*, std::optional<Refusal>> suites_;
};

/// What the old side has and the new one lacks cannot be judged, unless the user left it out.
void add_vanished(const Bench& bench, const Builds& builds, const Baseline* baseline,
                  std::vector<Standing>& standings, std::vector<std::string>& notes) {
  for (const SectionPlan& old : builds.before.sections) {
    if (std::ranges::any_of(builds.now.sections, [&](const SectionPlan& section) {
          return section.op == old.op && section.path.name == old.path.name;
        }))
      continue;
    standings.push_back({{old.target, fmt::format("{} path={}", old.kernel.op, old.path.name),
                          Series::State::skipped, "only the old build has it"}});
  }
  if (baseline == nullptr) return;
  const Request& request = bench.request;
  const bool is_narrowed = !request.ops.empty() || !request.paths.empty() || !request.cases.empty();
  const std::vector<Standing> rest = baseline->vanished(standings);
  if (!is_narrowed) standings.insert(standings.end(), rest.begin(), rest.end());
  if (is_narrowed && !rest.empty())
    notes.push_back(
        fmt::format("Not run: {} of the baseline.", counted(std::ssize(rest), "benchmark")));
}

}  // namespace

Document bench_kernels(const Bench& bench, const Progress& progress) {
  if (!bench.against.empty() && bench.request.targets.size() != 1)
    throw UsageError("--against needs one --target, the new build");
  Results results = own_results();
  Results stored = bench.baseline.empty() ? Results() : read_results(bench.baseline);
  Session session(bench);
  std::optional<Baseline> baseline;
  if (!bench.baseline.empty()) {
    std::vector<std::string> targets;
    for (const Job& job : session.jobs()) targets.push_back(job.series.target);
    baseline.emplace(std::move(stored), results.machine, targets, bench.rules);
  }
  std::vector<Standing> standings;
  for (const Job& job : session.jobs()) {
    progress(fmt::format("{} {} {}", job.series.target, job.c.op, job.c.path.name),
             std::ssize(standings), std::ssize(session.jobs()));
    standings.push_back(session.run(job, baseline ? &*baseline : nullptr));
    results.series.push_back(standings.back().now);
  }

  std::vector<std::string> notes;
  if (!bench.save.empty() && contains(results.series, Series::State::timed, &Series::state)) {
    replace_file(bench.save, to_json(results));
  } else if (!bench.save.empty()) {
    notes.push_back(fmt::format("Nothing was timed, so '{}' was not written.", bench.save));
  }
  if (baseline || !bench.against.empty()) notes.push_back(rules_text(bench.rules));
  if (!bench.request.cases.empty())
    notes.emplace_back(
        "Only the cases that were timed were judged; without --case, the suite is too.");
  for (const std::string& gap : session.builds().now.report.not_covered)
    notes.push_back("Not covered: " + gap);
  add_vanished(bench, session.builds(), baseline ? &*baseline : nullptr, standings, notes);
  return to_document(standings, notes);
}

}  // namespace opdiff::regression
