#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/targets/target.h>

namespace opdiff {

/// Cases of one operator on one path, for one kernel.
struct SectionPlan {
  std::string target;
  const Operator* op;
  Kernel kernel;
  Path path;
  std::vector<Case> cases;
  int repeats = 2;
  bool whole_suite = true;           ///< false if the cases were given one by one
  std::vector<std::string> gaps;     ///< what the plan could not cover
  std::vector<std::string> options;  ///< what a command needs, besides the case, to reproduce it
  /// Whether the kernel may be called beyond its cases: to check its history, and to shrink.
  bool may_explore = false;
  bool shrinks = true;       ///< and confirms its advice
  bool stops_early = false;  ///< soon after the first finding
  bool complete = true;      ///< if not, it cannot pass
};

/// Judges the cases. `on_progress` is told how many more are done, on the calling thread.
Section run_section(const SectionPlan& plan, const std::function<void(Index)>& on_progress = {});

/// The causes, the gaps and the verdict of some results.
Section conclude(const SectionPlan& plan, std::vector<CaseResult> results);

}  // namespace opdiff
