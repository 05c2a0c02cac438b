#pragma once

#include <opdiff/core/finding.h>
#include <opdiff/core/report.h>
#include <opdiff/core/tensor.h>
#include <opdiff/ops/signature.h>

#include <functional>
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

/// Some rows of an output, or all of them.
struct ExpectedRows {
  Tensor reference;            ///< fp64, contiguous
  Tensor allowance;            ///< the same; per element, beyond the final rounding
  std::vector<RowGain> gains;  ///< one for each row
};

/// One output's reference, and how far from it sound kernels land. No kernel under test has a say.
/// A large one is worked out a few rows at a time, as they are compared, and is never held whole
/// unless `whole` is called. The inputs that it was made from must outlive it, unchanged.
class Expectation {
 public:
  /// Fills the rows from the first on. Called from any thread.
  using Source = std::function<void(Index first_row, ExpectedRows&)>;

  /// The rows divide the elements evenly.
  Expectation(const TensorSpec& output, Index length, Source source);

  [[nodiscard]] Index row_count() const { return element_count(shape) / row_length; }

  /// As [count, row_length].
  [[nodiscard]] ExpectedRows rows(Index first, Index count) const;
  /// In the output's shape, and kept from then on. For one thread at a time.
  [[nodiscard]] const ExpectedRows& whole() const;
  /// Replaces what it expects.
  void hold(ExpectedRows all);

  std::string name;
  DType dtype;
  Shape shape;
  Index row_length;
  Index rows_at_once;  ///< so few that the work on them stays in the cache
  std::vector<Spread> spreads;
  bool either_infinity = false;  ///< whether the sign of an infinite result is free

 private:
  mutable Source source_;  ///< empty once it is held
  mutable ExpectedRows whole_;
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
