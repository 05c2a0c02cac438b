#include <opdiff/check/run.h>

#include <opdiff/check/diagnose/causes.h>
#include <opdiff/check/history.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/identity.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace opdiff {
namespace {

/// For each tensor that the kernel takes with any strides, two small cases with that tensor spread
/// over more than 2^31 elements.
void add_far_cases(SectionPlan& plan) {
  const Statement& statement = plan.kernel.statement;
  std::map<std::string, Index> counts;
  std::vector<Case> cases = plain_cases(plan, largest_size, 0x1p22);
  // The later ones have more sizes above 1.
  for (auto c = cases.rbegin(); c != cases.rend() && statement.far; ++c) {
    const Signature signature = statement.layout.arrange(plan.op->definition.signature(*c), *c);
    for (const auto* side : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& spec : *side) {
        const bool is_strided = statement.layout.is_strided(spec, signature) ||
                                (plan.kernel.takes_any_strides && side == &signature.inputs);
        if (!is_strided || !can_be_far(spec) || counts[spec.name]++ >= 2) continue;
        plan.cases.emplace_back(*c).far = spec.name;
      }
    }
  }
  if (counts.empty())
    plan.gaps.emplace_back("offsets past 2^31, which take a kernel that states strided");
}

}  // namespace

Index Plan::case_count() const {
  Index count = 0;
  for (const SectionPlan& section : sections) count += std::ssize(section.cases);
  return count;
}

SectionPlan plan_section(const std::string& target, const Operator& op, const Kernel& kernel,
                         const SuiteRequest& suite) {
  SuiteRequest merged = suite;
  merged.statement = kernel.statement;
  for (const Range& range : suite.sweep) {
    if (op.definition.find(range.name) != nullptr) merged.statement.set(range);
  }
  merged.sweep = merged.statement.sweep;
  merged.optional = kernel.claims(suite.path);
  merged.max_shapes = kernel.max_shapes;
  std::erase_if(merged.optional, [&](const Range& range) {
    return contains(merged.sweep, range.name, &Range::name);
  });
  Suite planned = plan_suite(op.definition, op.fixtures, merged);
  if (const Layout& layout = kernel.statement.layout; layout.is_stated()) {
    std::vector<Signature> signatures;
    signatures.reserve(planned.cases.size());
    for (const Case& c : planned.cases)
      signatures.push_back(layout.arrange(op.definition.signature(c), c));
    layout.require_known(signatures);
  }
  SectionPlan plan{target,
                   &op,
                   kernel,
                   suite.path,
                   std::move(planned.cases),
                   suite.tier == Tier::quick ? 2 : 3,
                   true,
                   std::move(planned.gaps)};
  plan.may_explore = true;
  if (suite.tier == Tier::full) add_far_cases(plan);
  return plan;
}

Plan empty_plan() { return {.report = {.identity = own_identity()}}; }

Report report_on_given(const std::string& target, const Case& c, CaseResult result) {
  Section section{target, c.op, std::string(c.path.name)};
  section.verdict = result.status == Status::passed ? Verdict::passed : Verdict::unjudged;
  if (result.status == Status::failed) section.verdict = Verdict::failed;
  section.causes = causes_of({result}, {});
  if (!result.reason.empty())
    section.not_covered = {fmt::format("{}: {}", name_of(result.status), result.reason)};
  section.not_covered.emplace_back(
      "no probes were run: only these inputs, at this one shape, were judged");
  section.seconds = result.seconds;
  section.snapshot = snapshot_of_process();
  section.results = {std::move(result)};
  Report report = empty_plan().report;
  report.reproduce = "";
  report.sections = {std::move(section)};
  return report;
}

Report run(const Plan& plan, const Observer& observer) {
  const FloatMode mode;
  Report report = plan.report;
  const Index total = plan.case_count();
  Index done = 0;
  for (const SectionPlan& section : plan.sections) {
    const auto advance = [&](Index count) {
      done += count;
      if (observer.on_progress) observer.on_progress(section, done, total);
    };
    advance(0);
    Section judged = run_section(section, advance);
    if (!plan.targets_named && judged.count(Status::unsupported) == std::ssize(judged.results)) {
      report.not_covered.push_back(fmt::format("{} {} {}: {}", judged.target, judged.op,
                                               judged.path, judged.results[0].reason));
      continue;
    }
    if (observer.on_section) observer.on_section(judged);
    report.sections.push_back(std::move(judged));
  }
  return report;
}

}  // namespace opdiff
