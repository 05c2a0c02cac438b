#pragma once

#include <opdiff/core/finding.h>
#include <opdiff/ops/signature.h>

#include <optional>

namespace opdiff {

/// The buffers of one call of a kernel. Each tensor lies between two guard bands; the bands, the
/// gaps between padded rows and the outputs hold poison.
class GuardedCall {
 public:
  /// Even repeats are poisoned with NaN, which shows a stray read. Odd ones get a huge finite
  /// value, so that no value that a kernel writes can pass for poison both times.
  GuardedCall(const Signature& signature, const Tensors& inputs, int repeat);

  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] const Tensors& outputs() const { return outputs_; }

  /// Writes outside the tensors, and changes to inputs that hold no result.
  [[nodiscard]] std::vector<Finding> trespasses(const Signature& signature,
                                                const Tensors& originals) const;

  /// The elements of an output that still hold poison, in row-major order.
  [[nodiscard]] std::vector<Index> unwritten(const TensorSpec& output) const;

 private:
  Tensors inputs_;
  Tensors outputs_;
  int repeat_;
};

}  // namespace opdiff
