#pragma once

#include <opdiff/check/section.h>
#include <opdiff/fixtures/plan.h>
#include <opdiff/targets/own/call.h>

namespace opdiff {

/// What to judge. An empty list means all that the targets claim; with no target named, the default
/// ones run.
struct Request {
  std::vector<std::string> targets;
  std::vector<std::string> ops;
  std::vector<std::string> paths;
  /// Entries of a statement. They replace the kernels' own, for each operator that has the name.
  Sweep sweep;
  Tier tier = Tier::quick;
  std::uint64_t seed = 0;
  std::vector<std::string> cases;  ///< if given, these run in place of the suites
  std::string suite;               ///< a suite file, or empty
  std::string tolerance;           ///< a tolerance file, or empty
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

/// The same for a user's functions in this process, which go by the name `target`. `op` is for an
/// operator of the user's own, and must outlive the plan.
Plan make_plan(const Request& request, const std::string& target,
               const std::vector<OwnKernel>& kernels, const Operator* op = nullptr);

/// A kernel's suite on one path. `sweep` replaces its own ranges.
SectionPlan plan_section(const std::string& target, const Operator& op, const Kernel& kernel,
                         const SuiteRequest& suite);

/// The report on one call with the caller's own tensors.
Report report_on_given(const std::string& target, const Case& c, CaseResult result);

/// Both are called on the thread that started the run.
struct Observer {
  std::function<void(const SectionPlan&, Index done, Index total)> on_progress;
  std::function<void(const Section&)> on_section;
};

Report run(const Plan& plan, const Observer& observer = {});

}  // namespace opdiff
