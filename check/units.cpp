#include <opdiff/check/units.h>

#include <opdiff/check/history.h>
#include <opdiff/check/invariance.h>
#include <opdiff/check/judge.h>
#include <opdiff/core/float_mode.h>

#include <cstdlib>
#include <memory>
#include <set>

namespace opdiff {
namespace {

/// As in bf16_m3_n5_k7_alpha0p7_normal.
std::string name_of(const Case& c) {
  std::string name(c.path.name);
  for (const auto& [setting, value] : c.settings) {
    const bool is_word = value[0] > '9';
    name += '_' + setting + (is_word ? "_" : "") +
            (value[0] == '-' ? "minus" + value.substr(1) : value);
  }
  name += '_' + c.inputs + (c.part == 0 ? "" : std::to_string(c.part));
  if (!c.far.empty()) name += "_far_" + c.far;
  for (char& letter : name) {
    if (letter == '.') letter = 'p';
    if (letter == '-' || letter == '+') letter = '_';
  }
  return name;
}

/// Judges the cases of each probe and family until one of them counts.
Section judge_coverage(const SectionPlan& section) {
  std::set<std::string> judged;
  std::vector<CaseResult> results;
  for (const Case& c : section.cases) {
    if (judged.contains(c.inputs)) continue;
    const Status status = results.emplace_back(judge_case(*section.op, section.kernel, c)).status;
    if (status == Status::passed || status == Status::failed) judged.insert(c.inputs);
  }
  return conclude(section, std::move(results));
}

/// Some of the cases, between two runs of a few.
Section judge_history(const SectionPlan& section) {
  SectionPlan shorter = section;
  shorter.cases = plain_cases(section, 24, 0x1p28);
  const Canaries canaries(shorter);
  std::vector<CaseResult> results;
  results.reserve(shorter.cases.size());
  for (const Case& c : shorter.cases) results.push_back(judge_case(*section.op, section.kernel, c));
  std::erase_if(results, [](const CaseResult& result) { return result.status != Status::failed; });
  std::ranges::move(canaries.changed(), std::back_inserter(results));
  if (const std::optional<CaseResult>& failure = canaries.first_failure())
    results.push_back(*failure);
  Section result = conclude(shorter, std::move(results));
  result.not_covered.clear();
  if (result.causes.empty()) result.verdict = Verdict::passed;
  return result;
}

/// As a test of its own, invariance passes or fails.
Section judge_invariance(const SectionPlan& plan) {
  Section section{plan.target, plan.op->definition.name, std::string(plan.path.name)};
  const Invariance& invariance = section.invariance.emplace(check_invariance(plan));
  if (invariance.comparisons > 0)
    section.verdict = invariance.differences > 0 ? Verdict::failed : Verdict::passed;
  return section;
}

}  // namespace

std::vector<Unit> split_into_units(const Plan& plan) {
  const auto shared = std::make_shared<const Plan>(plan);
  std::vector<Unit> units;
  std::set<std::string> names;
  const auto add = [&](std::string name, bool may_skip, const std::function<Section()>& judge) {
    while (!names.insert(name).second) name += '_';
    units.push_back({name,
                     [shared, judge] {
                       const FloatMode mode;
                       Report report = shared->report;
                       report.sections = {judge()};
                       return report;
                     },
                     may_skip});
  };
  for (const SectionPlan& section : shared->sections) {
    for (const Case& c : section.cases) {
      add(name_of(c), true, [&section, &c] {
        return run_section({section.target,
                            section.op,
                            section.kernel,
                            section.path,
                            {c},
                            section.repeats,
                            false});
      });
    }
    add(name_of({.path = section.path, .inputs = "history"}), false,
        [&section] { return judge_history(section); });
    if (section.kernel.statement.invariant)
      add(name_of({.path = section.path, .inputs = "invariance"}), false,
          [&section] { return judge_invariance(section); });
    add(name_of({.path = section.path, .inputs = "coverage"}), false,
        [&section] { return judge_coverage(section); });
  }
  return units;
}

std::vector<Unit> units_of(const std::string& target, std::string_view statement,
                           const std::function<Outcome(const Call&)>& run, const Operator* op) {
  const FloatMode mode;
  try {
    const Statement whole = parse_statement(statement);
    OwnKernel kernel{{op != nullptr ? op->definition.name : whole.op}, run};
    if (kernel.statement.op.empty())
      throw UsageError("a statement starts with its operator, as in 'gemm path=bf16'");
    Request request;
    for (const Range& entry : whole.entries) {
      if (entry.name == "tier") {
        request.tier = parse_tier(only_value(entry));
      } else if (entry.name == "seed") {
        request.seed = parse_seed(only_value(entry));
      } else if (entry.name == "tolerance") {
        request.tolerance = only_value(entry);
      } else if (entry.name == "suite") {
        request.suite = only_value(entry);
      } else {
        kernel.statement.set(entry);
      }
    }
    if (const char* tier = std::getenv("OPDIFF_TIER")) request.tier = parse_tier(tier);
    if (const char* seed = std::getenv("OPDIFF_SEED")) request.seed = parse_seed(seed);
    return split_into_units(make_plan(request, target, {kernel}, op));
  } catch (const UsageError& error) {
    return {{"statement", [error]() -> Report { throw error; }, false, true}};
  }
}

}  // namespace opdiff
