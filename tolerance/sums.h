// The ways in which sound kernels add up the terms of a matrix product.
#pragma once

#include <opdiff/ops/path.h>
#include <opdiff/reference/matrix.h>
#include <opdiff/tolerance/tensor_core.h>

#include <functional>
#include <string>
#include <vector>

namespace opdiff {

/// The terms after which FP8 kernels move their sums to fp32.
constexpr Index promotion_interval = 128;

struct Summation {
  std::string name;
  std::function<Matrix(const MatrixView& a, const MatrixView& b)> multiply;
};

Summation exact_sum();

/// One term at a time, rounded to `dtype` after each.
Summation serial_sum(DType dtype);

/// A tensor core, and how often a kernel moves its sum into fp32.
struct TensorCoreChain {
  TensorCore core;
  Index interval = 0;  ///< in terms; 0 for never

  /// c + a b
  [[nodiscard]] Matrix multiply_add(const MatrixView& a, const MatrixView& b, Matrix c) const;
};

/// The GPU's tensor cores as a kernel on that path drives them. Empty if the GPU lacks the format.
std::optional<TensorCoreChain> tensor_core_chain(Gpu gpu, const Path& path);

/// fp32 operands split into two tf32 parts, with three products of the parts on a tensor core.
Summation three_tf32_sum();

/// The sums of a path that keep about fp32's precision.
std::vector<Summation> wide_sums(const Path& path);

/// The sums of a path that keep less.
struct NarrowSums {
  std::vector<Summation> sums;
  double epsilon = 0;  ///< of their accumulator
  double smallest_normal = 0;
  /// A sum of up to this many terms may round each of them, though a sample of it shows few.
  double rounded_terms = 1;
};
NarrowSums narrow_sums(const Path& path);

/// The ways in which the path lets operands be rounded before a product; none if they are exact.
std::vector<Conversion> operand_roundings(const Path& path);

std::string name_of(const Conversion& conversion);

}  // namespace opdiff
