// The row operators, with each step open to replacement.
#pragma once

#include <opdiff/targets/variants/specimen.h>

#include <algorithm>
#include <cmath>
#include <span>

namespace opdiff::variants {

using Row = std::span<float>;
using Sum = std::function<float(std::span<const float>)>;

/// Each of `lanes` takes every so many terms, and a tree joins them.
Sum in_lanes(Index lanes);
Sum in_blocks(Index length);
float pairwise(std::span<const float> terms);
float backwards(std::span<const float> terms);
float compensated(std::span<const float> terms);
/// A serial sum that is rounded to `dtype` after every `interval` terms.
Sum narrow_sum(DType dtype, Index interval);

/// Within two units in the last place, as a GPU's special function unit is.
float approximate(double exact);

/// Stores x, with each row changed.
void by_rows(const Tensor& x, const Tensor& y, const std::function<void(Row, Index)>& change);

struct SoftmaxSteps {
  std::function<float(Row)> maximum = [](Row row) { return std::ranges::max(row); };
  std::function<float(float)> exp = [](float x) { return std::exp(x); };
  Sum sum = in_lanes(8);
  std::function<float(float, float)> divide = std::divides<>();
};
void softmax(const cpu::Call<Softmax>& call, const SoftmaxSteps& steps);

struct NormSteps {
  Sum sum = in_lanes(8);
  /// The mean and the variance, in place of two passes with `sum`.
  std::function<std::pair<float, float>(Row)> moments;
  std::function<float(float variance, float eps)> inverse_root = [](float variance, float eps) {
    return 1 / std::sqrt(variance + eps);
  };
  std::function<float(float centred, float factor, float weight, float bias)> finish =
      [](float x, float r, float w, float b) { return (x * r * w) + b; };
  DType of_residual = DType::fp32;
};
void norm(const Norm& op, const Tensors& inputs, const Tensors& outputs, const NormSteps& steps);

/// `gated` gets the gate and up, both within the limit.
void glu(const cpu::Call<Glu>& call, const std::function<float(float, float)>& gated);

}  // namespace opdiff::variants
