#pragma once

#include <opdiff/check/guards.h>
#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/targets/target.h>

namespace opdiff {

/// One case on one kernel, in three steps. Only `call_kernel` touches the kernel, so the other two
/// can run on any thread.
class Trial {
 public:
  /// Makes the inputs, and all that the outputs will be held to.
  Trial(const Operator& op, const Kernel& kernel, Case c, int repeats);

  void call_kernel();

  [[nodiscard]] CaseResult judge() const;

 private:
  void judge_outputs(const Tensors& outputs, CaseResult& result) const;
  void judge_probe(const Probe& probe, const Tensors& outputs, CaseResult& result) const;
  [[nodiscard]] std::string why_it_cannot_fail() const;

  const Operator& op_;
  const Kernel& kernel_;
  Case case_;
  Signature signature_;
  Tensors inputs_;
  Tensors reference_;          ///< for a probe
  Expectations expectations_;  ///< for a family
  std::vector<GuardedCall> calls_;
  Outcome outcome_;
  std::optional<Finding> crash_;
  double seconds_ = 0;
};

/// All three steps.
CaseResult judge_case(const Operator& op, const Kernel& kernel, const Case& c, int repeats = 2);

}  // namespace opdiff
