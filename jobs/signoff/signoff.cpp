#include <opdiff/jobs/signoff/signoff.h>

#include <opdiff/check/calibrated.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/regression/timing.h>
#include <opdiff/jobs/signoff/study.h>
#include <opdiff/jobs/signoff/subject.h>
#include <opdiff/report/text.h>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <deque>

namespace opdiff {
namespace {

/// The other families sit at the limits of the formats, where rounding the inputs is most of the
/// error by design. A budget holds for them only by name.
constexpr std::array ordinary_families = {Family::normal, Family::same_sign};

std::string account_of(const Report& report, const Section& section) {
  const Cause& cause = section.causes[0];
  Finding brief = cause.finding;
  brief.worst.resize(std::min<std::size_t>(brief.worst.size(), 1));
  std::string text = finding_text(brief, "");
  if (!cause.advice.empty()) text += fmt::format("it is right if declared with {}\n", cause.advice);
  if (!cause.trigger.empty()) text += fmt::format("fails only when {}\n", cause.trigger);
  return text + "reproduce: " + reproduce_line(report, section, cause.case_text);
}

Check check_structure(const Report& report, const Operator& op, const Section& section) {
  std::vector<std::string> counts;
  for (const Probe& probe : op.fixtures.probes) {
    const auto passed = std::ranges::count_if(section.results, [&](const CaseResult& result) {
      return result.inputs == probe.name && result.status == Status::passed;
    });
    if (passed > 0) counts.push_back(fmt::format("{} {}", probe.name, passed));
  }
  if (const CaseResult* result = exact_failure(op, section))
    return {"exact checks", Verdict::failed, result->text + " fails", account_of(report, section)};
  if (op.rule) return {"exact checks", Verdict::passed, "every choice and code is a right one"};
  if (counts.empty())
    return {"exact checks", Verdict::unjudged, "no probe applies at these sizes and options"};
  return {"exact checks", Verdict::passed,
          fmt::format("no guard was broken, and every probe's cases pass: {}",
                      fmt::join(counts, ", "))};
}

Check check_limits(const Report& report, const Section& section, bool is_exact) {
  std::map<std::string, double> shares;
  for (const CaseResult& result : section.results) {
    for (const Measurement& measurement : result.measurements) {
      for (const Statistic& statistic : measurement.statistics)
        shares[statistic.name] = std::max(shares[statistic.name], statistic.share());
    }
  }
  std::vector<std::string> words;
  words.reserve(shares.size());
  for (const auto& [name, share] : shares) words.push_back(fmt::format("{} {:.2f}", name, share));
  const std::string used = fmt::format("the most used of each limit: {}", fmt::join(words, ", "));
  const std::string name = "limits of " + section.path;
  if (section.verdict == Verdict::unjudged)
    return {name, section.verdict, "too little was judged; see what was not covered"};
  if (section.verdict == Verdict::passed)
    return {name, section.verdict,
            fmt::format("{} pass; {}", counted(section.count(Status::passed), "case"), used)};
  return {
      name, section.verdict,
      fmt::format("{} of {} fail: {}", section.count(Status::failed),
                  counted(std::ssize(section.results), "case"), section.causes[0].finding.message),
      used + '\n' + (is_exact ? account_of(report, section) : "")};
}

Check check_repeats(const SectionPlan& plan, const Section& section, Index unsteady) {
  const std::string invariance = section.invariance ? section.invariance->summary() : "";
  if (unsteady == 0)
    return {"determinism", Verdict::passed,
            fmt::format("{} calls gave the same bits in every case", plan.repeats), invariance};
  return {"determinism", plan.kernel.deterministic ? Verdict::failed : Verdict::passed,
          fmt::format("repeats gave other bits in {}, and it is {}declared deterministic",
                      counted(unsteady, "case"), plan.kernel.deterministic ? "" : "not "),
          invariance, true};
}

Check check_budget(const std::vector<Budget>& budgets, std::vector<FamilyErrors>& errors) {
  const auto is_ordinary = [](const std::string& name) {
    return contains(ordinary_families, name, [](Family family) { return name_of(family); });
  };
  const FamilyErrors* worst = nullptr;
  double closest = -1;
  for (FamilyErrors& family : errors) {
    for (const Budget& budget : budgets) {
      if (budget.family == family.family ||
          (budget.family.empty() && !family.budget && is_ordinary(family.family)))
        family.budget = budget.error;
    }
    const double share = family.total / family.budget.value_or(1);
    if (!family.budget || share <= closest) continue;
    closest = share;
    worst = &family;
  }
  if (worst == nullptr)
    return {"budget", Verdict::unjudged,
            "none holds for these inputs; state one, as in --budget 1%"};
  const bool is_within = closest <= 1;
  return {"budget", is_within ? Verdict::passed : Verdict::failed,
          fmt::format("the total error reaches {} on {} inputs, {} the budget of {}",
                      error_text(worst->total), worst->family, is_within ? "within" : "over",
                      error_text(worst->budget.value_or(0))),
          worst->worst_case};
}

Check check_identity(const Settings& identity) {
  for (const auto& [name, value] : identity) {
    if (name.ends_with(".sha256") && value.starts_with("unknown"))
      return {"identity", Verdict::unjudged, fmt::format("{} is {}", name, value)};
  }
  const Setting* hash = find_named(identity, "target.sha256");
  if (hash == nullptr)
    return {"identity", Verdict::unjudged,
            "files do not show which binary made them, or whether it is deterministic"};
  return {"identity", Verdict::passed, "the target has SHA-256 " + hash->value};
}

SignedSection sign(const Report& report, const SectionPlan& plan, const Section& section,
                   const Study& study, const std::vector<Budget>& budgets, const Request& request) {
  SignedSection result{.target = section.target,
                       .op = section.op,
                       .path = section.path,
                       .errors = study.errors(),
                       .not_covered = section.not_covered,
                       .identity = signed_identity(section, request)};
  const Check structure = check_structure(report, *plan.op, section);
  const bool is_exact = structure.verdict != Verdict::failed;
  const Index unsteady = std::ranges::count(section.results, true, &CaseResult::repeats_differ);
  if (is_exact) result.follows = study.path_followed();
  result.checks = {structure, check_limits(report, section, is_exact)};
  if (plan.repeats > 1) result.checks.push_back(check_repeats(plan, section, unsteady));
  if (plan.op->rule) {
    result.not_covered.emplace_back("a budget: the results are choices or codes");
  } else {
    result.checks.push_back(check_budget(budgets, result.errors));
  }
  result.checks.push_back(check_identity(result.identity));
  result.witnesses = study.witnesses(unsteady == 0);
  result.verdict = verdict_of({{.checks = result.checks}});
  return result;
}

/// Kernels of one operator are timed on the same sizes and options: the largest that all passed.
void time_side_by_side(const Plan& plan, const Report& report, SignoffRecord& record) {
  struct Shape {
    double bytes = 0;
    std::map<std::size_t, Case> cases;  ///< by section
  };
  std::map<std::string, std::map<std::string, Shape>> by_op;
  std::map<std::string, std::size_t> kernels;
  for (std::size_t i = 0; i < plan.sections.size(); ++i) {
    const SectionPlan& section = plan.sections[i];
    if (record.sections[i].verdict != Verdict::passed) continue;
    ++kernels[section.kernel.op];
    for (std::size_t j = 0; j < section.cases.size(); ++j) {
      const Case& c = section.cases[j];
      if (c.inputs != "normal" || !c.far.empty() ||
          report.sections[i].results[j].status != Status::passed)
        continue;
      std::string sizes;
      for (const Setting& size : largest_sizes(section.op->definition, {c}))
        sizes += size.value + ' ';
      Shape& shape = by_op[c.op][sizes];
      const auto [known, is_new] = shape.cases.try_emplace(i, c);
      if (c.settings.size() < known->second.settings.size()) known->second = c;
      shape.bytes = std::max(shape.bytes, section.op->definition.signature(c).memory_needed());
    }
  }
  for (const auto& [op, shapes] : by_op) {
    const Shape* largest = nullptr;
    for (const auto& [sizes, shape] : shapes) {
      if (shape.cases.size() == kernels[op] && (largest == nullptr || shape.bytes > largest->bytes))
        largest = &shape;
    }
    if (largest == nullptr || kernels[op] < 2) continue;
    for (const auto& [i, c] : largest->cases) {
      record.sections[i].timed_case = to_text(c);
      record.sections[i].seconds =
          seconds_per_call(*plan.sections[i].op, plan.sections[i].kernel, c);
    }
  }
}

}  // namespace

Budget parse_budget(std::string_view text) {
  const std::size_t equals = text.find('=');
  Budget budget{equals == std::string_view::npos ? ""
                                                 : lower_case(std::string(text.substr(0, equals)))};
  const std::string_view amount = text.substr(equals + 1);
  const auto [end, error] =
      std::from_chars(amount.data(), amount.data() + amount.size(), budget.error);
  const std::string_view unit = amount.substr(end - amount.data());
  if (unit == "%" || unit == " %") budget.error /= 100;
  if (error == std::errc() && (unit.empty() || unit == "%" || unit == " %") && budget.error > 0 &&
      budget.error < 1)
    return budget;
  throw UsageError(fmt::format(
      "a budget is a share of the result below 1, as in 0.01 or 1% or same-sign=1%, not '{}'",
      text));
}

Settings signed_identity(const Section& section, const Request& request) {
  Settings facts = facts_of(section);
  if (!request.suite.empty()) facts.push_back({"suite.sha256", sha256_of_file(request.suite)});
  return facts;
}

SignoffRecord sign_off(Request request, const std::vector<Budget>& budgets,
                       const std::filesystem::path& folder, const std::string& program,
                       const Observer& observer) {
  namespace fs = std::filesystem;
  request.tier = Tier::full;
  Plan plan = plan_subjects(request);
  plan.report.program = program;
  if (plan.report.tier != name_of(Tier::full))
    throw UsageError("a sign-off needs the full tier; export with --tier full");
  std::deque<Study> studies;
  std::vector<std::string_view> families = {""};
  for (SectionPlan& section : plan.sections) {
    section.on_judged =
        std::bind_front(&Study::add, &studies.emplace_back(*section.op, section.path));
    section.kernel.statement.invariant |= section.may_explore;
    for (const Family family : section.op->fixtures.families) {
      if (!contains(families, name_of(family))) families.push_back(name_of(family));
    }
  }
  for (const Budget& budget : budgets) {
    if (!budget.family.empty())
      choose("family", budget.family, {families.begin() + 1, families.end()});
    if (std::ranges::count(budgets, budget.family, &Budget::family) > 1)
      throw UsageError("two budgets are given for the same inputs");
  }

  const Report report = run(plan, {observer.on_progress});
  SignoffRecord record{
      .date = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))),
      .request = with_files(request,
                            [&](const fs::path& file) {
                              // A link stays a link, so that it shows when it leads elsewhere.
                              return (fs::relative(fs::absolute(file).parent_path(), folder) /
                                      file.filename())
                                  .string();
                            }),
      .identity = facts_of(report.identity),
      .not_covered = report.not_covered};
  Part all;
  for (std::size_t i = 0; i < studies.size(); ++i) {
    record.sections.push_back(
        sign(report, plan.sections[i], report.sections[i], studies[i], budgets, request));
    all.checks.push_back({"", record.sections[i].verdict});
  }
  record.verdict = verdict_of({all});
  time_side_by_side(plan, report, record);
  return record;
}

}  // namespace opdiff
