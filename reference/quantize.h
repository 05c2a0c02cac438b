#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/ops/case.h>
#include <opdiff/ops/quantize.h>

namespace opdiff {

/// The elements on one axis, in row-major order.
Tensor flattened(const Tensor& tensor);

/// The values of one call of `quantize`. Blocks and elements are counted in row-major order.
class Quantisation {
 public:
  /// So many elements stay in the cache while they are worked on.
  static constexpr Index piece = 1 << 13;

  /// Throws `UsageError` for an input that is not finite.
  Quantisation(const Quantize& quantize, const Tensors& inputs);

  /// The elements [first, first + count) of x.
  [[nodiscard]] std::vector<double> x(Index first, Index count) const;
  /// Each block's largest magnitude.
  [[nodiscard]] const std::vector<double>& maxima() const { return maxima_; }
  /// Calls `visit(start, length, block)` on each run of those elements that lies in one row and one
  /// block. `start` counts from `first`.
  void for_each_run(Index first, Index count,
                    const std::function<void(Index, Index, Index)>& visit) const;
  /// The scale of a block with that largest magnitude, as it is stored.
  [[nodiscard]] double scale_for(double maximum) const {
    return scale_for(maximum, quantize_.rounding());
  }
  [[nodiscard]] double scale_for(double maximum, Quantize::ScaleRounding rounding) const;
  [[nodiscard]] std::vector<double> scales() const;
  /// What a block with that scale is divided by.
  [[nodiscard]] double divisor(double scale) const { return scale * global_scale_; }
  /// Turns some elements of one block into what is rounded to give their codes. A quotient is
  /// multiplied by `stretch`, unless its divisor is a power of two.
  void divide(double* values, Index count, double scale, double stretch = 1) const;
  /// The values of all the codes, given the scales.
  [[nodiscard]] std::vector<double> codes(const std::vector<double>& scales) const;
  /// In fp64, as the result holds them: FP4 as the values of its bytes.
  [[nodiscard]] Tensors results(const std::vector<double>& code_values,
                                const std::vector<double>& scales) const;

 private:
  Quantize quantize_;
  Shape block_;
  double largest_code_;
  Tensor x_;  ///< on one axis
  std::vector<double> maxima_;
  double global_scale_ = 1;
  double static_scale_ = 0;
};

Tensors quantize_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
