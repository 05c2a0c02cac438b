#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/targets/target.h>

namespace opdiff {

/// A case whose outputs are all there, right or wrong. It lasts only as long as the call that gets
/// it.
struct JudgedCall {
  const Case& c;
  const Tensors& inputs;
  const Tensors& outputs;            ///< of the first repeat, with their free parts zeroed
  const Expectations& expectations;  ///< none for a probe, or for an operator with a rule
  const CaseResult& result;
};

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
  /// Gets each of `cases` that the kernel computed, from several threads at once. May be empty.
  std::function<void(const JudgedCall&)> on_judged;
  std::shared_ptr<const Operator> own_op;  ///< keeps `op` alive, where it was made for this plan
  bool is_shard = false;       ///< if so, what its cases leave uncovered is left to the merge
  std::vector<Case> canaries;  ///< of a shard: those of the whole suite
};

/// Judges the cases. `on_progress` is told how many more are done, on the calling thread.
Section run_section(const SectionPlan& plan, const std::function<void(Index)>& on_progress = {});

/// The causes, the gaps and the verdict of some results.
Section conclude(const SectionPlan& plan, std::vector<CaseResult> results);

}  // namespace opdiff
