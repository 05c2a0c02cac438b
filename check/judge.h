#pragma once

#include <opdiff/check/diagnose/evidence.h>
#include <opdiff/check/guards.h>
#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/targets/target.h>

namespace opdiff {

/// With `first`, the kernel is called and judged on other values at the same shape beforehand.
enum class WarmUp : std::uint8_t { none, first };

/// What the message of a finding from that call says.
constexpr std::string_view in_the_warm_up = "in the warm-up call";

/// Runs code that calls a kernel, and gives what it threw as a finding. `RunStopped` throws its
/// cause.
std::optional<Finding> attempt(const std::function<void()>& calls);

/// One case on one kernel, in three steps. Only `call_kernel` touches the kernel, so the other two
/// can run on any thread.
class Trial {
 public:
  /// Makes the inputs, and all that the outputs will be held to.
  Trial(const Operator& op, const Kernel& kernel, Case c, int repeats,
        WarmUp warm_up = WarmUp::none);

  void call_kernel();

  /// If it fails on its values, `evidence` gets them.
  [[nodiscard]] CaseResult judge(std::optional<Evidence>* evidence = nullptr) const;

  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  /// Of the first repeat; null if the kernel declined or crashed.
  [[nodiscard]] const Tensors* outputs() const;
  [[nodiscard]] const Expectations& expectations() const { return expectations_; }

 private:
  void judge_outputs(const Tensors& outputs, CaseResult& result) const;
  void judge_probe(const Probe& probe, const Tensors& outputs, CaseResult& result) const;
  /// Gives the first call whose values are wrong, if any.
  const GuardedCall* judge_calls(CaseResult& result) const;
  void heed_warm_up(CaseResult& result) const;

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
  std::unique_ptr<Trial> warm_up_;
  double seconds_ = 0;
};

/// All three steps.
CaseResult judge_case(const Operator& op, const Kernel& kernel, const Case& c, int repeats = 2,
                      WarmUp warm_up = WarmUp::none);

}  // namespace opdiff
