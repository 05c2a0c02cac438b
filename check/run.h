#pragma once

#include <opdiff/check/section.h>
#include <opdiff/fixtures/plan.h>

namespace opdiff {

/// What to judge. An empty list means all that the targets claim; with no target named, the default
/// ones run.
struct Request {
  std::vector<std::string> targets;
  std::vector<std::string> ops;
  std::vector<std::string> paths;
  Sweep sweep;  ///< replaces the kernels' own ranges, for each operator that has the name
  Tier tier = Tier::quick;
  std::uint64_t seed = 0;
  std::vector<std::string> cases;  ///< if given, these run in place of the suites
};

struct Plan {
  std::vector<SectionPlan> sections;
  Report report;  ///< all but its sections
  /// If not, a target that takes none of a section's cases is only noted.
  bool targets_named = true;

  [[nodiscard]] Index case_count() const;
};

/// No sections, and this process's identity.
Plan empty_plan();

/// Throws `UsageError` for anything wrong with the request, before a kernel has run.
Plan make_plan(const Request& request);

/// A kernel's suite on one path. `sweep` replaces its own ranges.
SectionPlan plan_section(const std::string& target, const Operator& op, const Kernel& kernel,
                         const SuiteRequest& suite);

/// Both are called on the thread that started the run.
struct Observer {
  std::function<void(const SectionPlan&, Index done, Index total)> on_progress;
  std::function<void(const Section&)> on_section;
};

Report run(const Plan& plan, const Observer& observer = {});

}  // namespace opdiff
