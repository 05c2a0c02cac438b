#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/ops/case.h>
#include <opdiff/ops/quantize.h>

namespace opdiff {

/// The values of one call of `quantize`. Blocks and elements are counted in row-major order.
class Quantisation {
 public:
  /// Throws `UsageError` for an input that is not finite.
  Quantisation(const Quantize& quantize, const Tensors& inputs);

  [[nodiscard]] const std::vector<double>& x() const { return x_; }
  /// Each block's largest magnitude.
  [[nodiscard]] const std::vector<double>& maxima() const { return maxima_; }
  /// Calls `visit(first element, count, block)` on each run of a row that lies in one block.
  void for_each_run(const std::function<void(Index, Index, Index)>& visit) const;
  /// The scale of a block with that largest magnitude, as it is stored.
  [[nodiscard]] double scale_for(double maximum) const {
    return scale_for(maximum, quantize_.rounding());
  }
  [[nodiscard]] double scale_for(double maximum, Quantize::ScaleRounding rounding) const;
  [[nodiscard]] std::vector<double> scales() const;
  /// What a block with that scale is divided by.
  [[nodiscard]] double divisor(double scale) const { return scale * global_scale_; }
  /// The values of the codes, given the scales. A quotient is first multiplied by `stretch`,
  /// unless its divisor is a power of two.
  [[nodiscard]] std::vector<double> codes(const std::vector<double>& scales, double stretch = 1,
                                          Rounding rounding = Rounding::nearest_even) const;
  /// In fp64, as the result holds them: FP4 as the values of its bytes.
  [[nodiscard]] Tensors results(const std::vector<double>& code_values,
                                const std::vector<double>& scales) const;

 private:
  Quantize quantize_;
  std::vector<double> x_;
  std::vector<double> maxima_;
  double global_scale_ = 1;
  double static_scale_ = 0;
};

Tensors quantize_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
