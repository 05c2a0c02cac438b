#include <opdiff/jobs/signoff/subject.h>

#include <opdiff/check/calibrated.h>
#include <opdiff/check/diagnose/causes.h>
#include <opdiff/check/judge.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

Plan plan_folder(const std::string& folder, const Request& request) {
  Plan plan = plan_check(folder, request.cases);
  std::erase_if(plan.sections, [&](const SectionPlan& section) {
    return (!request.ops.empty() && !contains(request.ops, section.kernel.op)) ||
           (!request.paths.empty() && !contains(request.paths, section.path.name));
  });
  if (plan.sections.empty())
    throw UsageError(fmt::format("'{}' has no case of those operators and paths", folder));
  for (SectionPlan& section : plan.sections) section.target = folder;
  if (!request.tolerance.empty()) apply_tolerance(request.tolerance, plan);
  return plan;
}

}  // namespace

bool names_a_folder(const std::string& target) {
  return find_named(all_targets(), target) == nullptr && std::filesystem::is_directory(target);
}

Plan plan_subjects(const Request& request) {
  if (request.targets.empty()) throw UsageError("name the kernel with --target");
  Request live = request;
  std::erase_if(live.targets, names_a_folder);
  Plan plan = live.targets.empty() ? empty_plan() : make_plan(live);
  for (const std::string& target : request.targets) {
    if (!names_a_folder(target)) continue;
    Plan more = plan_folder(target, request);
    std::ranges::move(more.sections, std::back_inserter(plan.sections));
    std::ranges::move(more.report.not_covered, std::back_inserter(plan.report.not_covered));
    if (plan.report.tier.empty() || more.report.tier != "full") plan.report.tier = more.report.tier;
  }
  return plan;
}

const CaseResult* exact_failure(const Operator& op, const Section& section) {
  const auto is_exact = [](Kind kind) {
    return is_of_a_guard(kind) || kind == Kind::non_finite || kind == Kind::nondeterminism;
  };
  for (const CaseResult& result : section.results) {
    if (result.status != Status::failed) continue;
    const bool is_of_a_probe = contains(op.fixtures.probes, result.inputs, &Probe::name) &&
                               result.findings[0].message.find(in_the_warm_up) == std::string::npos;
    if (op.rule || result.is_far || is_of_a_probe ||
        std::ranges::any_of(result.findings, is_exact, &Finding::kind))
      return &result;
  }
  return nullptr;
}

std::vector<Path> sibling_paths(const Operator& op, const Path& path) {
  std::vector<Path> paths = {path};
  for (const Path& other : all_paths()) {
    if (other.storage == path.storage && other.name != path.name && op.definition.takes(other))
      paths.push_back(other);
  }
  return paths;
}

std::string title_of(const SectionPlan& plan) {
  return fmt::format("{}: {} on {}", plan.target, plan.kernel.op, plan.path.name);
}

}  // namespace opdiff
