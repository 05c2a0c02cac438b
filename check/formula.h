// An operator of the user's own, from its formula alone.
#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/view.h>
#include <opdiff/targets/own/call.h>

namespace opdiff {

/// A call of a formula, with every tensor in the type `T`.
template <class T>
struct FormulaCall : Call {
  using Number = T;

  /// An input or an output.
  [[nodiscard]] View<T> tensor(std::string_view name) const {
    const Tensor* input = inputs.find(name);
    return view_of<T>(name, input != nullptr ? *input : outputs[name]);
  }
};

/// `signature` is a line such as "rms_gate: x[rows, n], w[n] -> y[rows, n]; eps=1e-6". The two
/// functions compute the outputs in fp64 and in fp32. Throws `UsageError` for a line that is not
/// so.
Operator make_operator(std::string_view signature, const std::function<void(const Call&)>& in_fp64,
                       const std::function<void(const Call&)>& in_fp32);

/// `formula` is a generic lambda that takes a `FormulaCall`. The tolerance is measured from how it
/// computes in float, against itself in double.
template <class Formula>
Operator make_operator(std::string_view signature, const Formula& formula) {
  return make_operator(
      signature, [formula](const Call& call) { formula(FormulaCall<double>{call}); },
      [formula](const Call& call) { formula(FormulaCall<float>{call}); });
}

}  // namespace opdiff
