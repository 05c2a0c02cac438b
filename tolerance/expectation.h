#pragma once

#include <opdiff/core/finding.h>
#include <opdiff/core/report.h>
#include <opdiff/core/tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace opdiff {

/// What rounding can do to one row's gain, sum((out - ref) * ref) / sum(ref^2).
struct RowGain {
  double norm = 0;       ///< sum(ref^2); 0 leaves the row out
  double ideal = 0;      ///< the gain of the correctly rounded reference
  double final_sd = 0;   ///< from the final rounding
  double narrow_sd = 0;  ///< from narrow roundings inside the kernel
  double bias = 0;       ///< the emulations' mean gain, scaled to this row
  double wide = 0;       ///< the most that fp32 errors, and results crowded at ties, can add
};

/// One output's reference, and how far from it sound kernels land. No kernel under test has a say.
struct Expectation {
  std::string name;
  DType dtype;
  Tensor reference;           ///< fp64, contiguous
  Tensor allowance;           ///< the same; per element, beyond the final rounding
  std::vector<RowGain> rows;  ///< they divide the elements evenly
  std::vector<Spread> spreads;
  bool either_infinity = false;  ///< whether the sign of an infinite result is free
};

using Expectations = std::vector<Expectation>;

/// The judgement of outputs where several answers are right, and what is right for one output
/// depends on what the kernel chose for another.
struct Ruling {
  std::optional<Mismatch> mismatch;
  Tensors expected;           ///< the right answer that is nearest to the kernel's
  Expectations expectations;  ///< for the outputs that are rounded, given the kernel's choices
};

}  // namespace opdiff
