#include <opdiff/check/run.h>

#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff {
namespace {

template <class List, class Value, class Projection = std::identity>
bool contains(const List& list, const Value& value, Projection projection = {}) {
  return std::ranges::find(list, value, projection) != list.end();
}

std::vector<std::string> without_repeats(const std::vector<std::string>& names) {
  std::vector<std::string> result;
  for (const std::string& name : names) {
    if (!contains(result, name)) result.push_back(name);
  }
  return result;
}

/// A named target must be present. A default one that is absent is only noted.
std::vector<Target> load_targets(const Request& request, Report& report) {
  std::vector<Target> targets;
  for (const std::string& name : without_repeats(request.targets))
    targets.push_back(load_target(name));
  for (const TargetEntry& entry : all_targets()) {
    if (!request.targets.empty() || entry.run != Run::by_default) continue;
    try {
      targets.push_back({entry.name, entry.load()});
    } catch (const TargetAbsent& absence) {
      report.not_covered.emplace_back(absence.what());
    }
  }
  return targets;
}

bool has_formats_of(const Kernel& kernel, const Path& path) {
  return std::ranges::any_of(kernel.paths, [&](const std::string& name) {
    return find_path(name).storage == path.storage;
  });
}

void check_names(const Request& request) {
  for (const std::string& name : request.paths) find_path(name);
  for (const std::string& name : request.ops) find_operator(name);
  std::vector<std::string_view> settings;
  for (const Operator& op : all_operators()) {
    if (!request.ops.empty() && !contains(request.ops, op.definition.name)) continue;
    for (const FieldDescription& field : op.definition.fields) {
      if (!contains(settings, field.name)) settings.push_back(field.name);
    }
  }
  for (const Range& range : request.sweep) choose("setting", range.name, settings);
}

void plan_suites(const Request& request, const Target& target, Plan& plan) {
  for (const Kernel& kernel : target.kernels) {
    if (!request.ops.empty() && !contains(request.ops, kernel.op)) continue;
    for (const std::string& name :
         without_repeats(request.paths.empty() ? kernel.paths : request.paths)) {
      const Path& path = find_path(name);
      if (!has_formats_of(kernel, path)) {
        plan.report.not_covered.push_back(
            fmt::format("{} has no {} on {}", target.name, kernel.op, name));
        continue;
      }
      plan.sections.push_back(plan_section(target.name, find_operator(kernel.op), kernel,
                                           {path, request.sweep, request.tier, request.seed}));
    }
  }
}

std::string offer_of(const Target& target) {
  std::vector<std::string> kernels;
  kernels.reserve(target.kernels.size());
  for (const Kernel& kernel : target.kernels) {
    kernels.push_back(fmt::format("{} on {}", kernel.op, fmt::join(kernel.paths, ", ")));
  }
  return fmt::format("{} has {}", target.name, fmt::join(kernels, "; "));
}

void plan_cases(const std::vector<Case>& cases, const Target& target, Plan& plan) {
  for (const Case& c : cases) {
    const auto kernel = std::ranges::find(target.kernels, c.op, &Kernel::op);
    if (kernel == target.kernels.end() || !has_formats_of(*kernel, c.path)) {
      const std::string what = fmt::format("{} on {}", c.op, c.path.name);
      if (plan.targets_named)
        throw UsageError(fmt::format("nothing to run for {}: {}", what, offer_of(target)));
      plan.report.not_covered.push_back(fmt::format("{} has no {}", target.name, what));
      continue;
    }
    // The full tier's number of repeats, so that a case reproduces from either tier.
    plan.sections.push_back({target.name, &find_operator(c.op), *kernel, c.path, {c}, 3, false});
  }
}

/// Whatever was asked for by name must be run by some section.
void check_coverage(const Request& request, const std::vector<Target>& targets, const Plan& plan) {
  const auto require = [&](const std::string& what, const auto& serves) {
    if (std::ranges::any_of(plan.sections, serves)) return;
    std::vector<std::string> offers;
    std::ranges::transform(targets, std::back_inserter(offers), offer_of);
    throw UsageError(fmt::format("nothing to run for {}: {}", what, fmt::join(offers, ". ")));
  };
  for (const std::string& name : request.paths) {
    require("path " + name, [&](const SectionPlan& section) { return section.path.name == name; });
  }
  for (const std::string& name : request.ops) {
    require("operator " + name,
            [&](const SectionPlan& section) { return section.kernel.op == name; });
  }
  for (const std::string& name : request.targets) {
    require("target " + name, [&](const SectionPlan& section) { return section.target == name; });
  }
  for (const Range& range : request.sweep) {
    require("the setting " + range.name, [&](const SectionPlan& section) {
      return contains(section.op->definition.fields, range.name, &FieldDescription::name);
    });
  }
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
  std::erase_if(merged.sweep, [&](const Range& range) {
    return !contains(op.definition.fields, range.name, &FieldDescription::name);
  });
  merged.optional = kernel.claims(suite.path);
  merged.max_shapes = kernel.max_shapes;
  std::erase_if(merged.optional, [&](const Range& range) {
    return contains(merged.sweep, range.name, &Range::name);
  });
  Suite planned = plan_suite(op.definition, op.fixtures, merged);
  return {target,
          &op,
          kernel,
          suite.path,
          std::move(planned.cases),
          suite.tier == Tier::quick ? 2 : 3,
          true,
          std::move(planned.gaps)};
}

Plan empty_plan() {
  return {
      .report = {.identity = {OPDIFF_VERSION, std::string(name_of(simd_level())), thread_count()}}};
}

Plan make_plan(const Request& request) {
  check_names(request);
  std::vector<Case> cases;
  std::ranges::transform(request.cases, std::back_inserter(cases), read_case);

  Plan plan = empty_plan();
  plan.targets_named = !request.targets.empty();
  if (cases.empty()) plan.report.tier = name_of(request.tier);
  const std::vector<Target> targets = load_targets(request, plan.report);
  for (const Target& target : targets) {
    if (cases.empty()) plan_suites(request, target, plan);
    plan_cases(cases, target, plan);
  }
  check_coverage(request, targets, plan);
  return plan;
}

Report run(const Plan& plan, const Observer& observer) {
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
