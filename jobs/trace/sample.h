// Rebuilds a part of a recorded call, small enough to be judged against fp64.
#pragma once

#include <opdiff/check/verify.h>
#include <opdiff/jobs/trace/align.h>

namespace opdiff::trace {

/// One tensor of a step, with the rows to look at.
struct Site {
  const AlignedStep* step;
  const Pair* pair;
  Index width;              ///< of a row
  std::vector<Index> rows;  ///< ascending; none is padding
  Index worst_row;
};

/// A few of the rows that err most, and others spread evenly.
std::vector<Index> rows_to_judge(const std::vector<float>& errors, Index worst_row);

/// The width of the rows in which the pair is measured: one token's, where that is known.
Index width_of(const Pair& pair, const Trace& reference);

struct Sample {
  Statement statement;  ///< with no options
  Tensors inputs;       ///< in the operator's order of axes, and the format of the result
  Tensor result;
  /// Whether those are the very values that the kernel had, in the format that it computed in.
  bool is_exact = true;
};

/// The reference's call, on that side's tensors; constants that it lacks are the reference's. Empty
/// if it lacks an input. Throws `UsageError` if they do not fit together.
std::optional<Sample> sample_of(const Site& site, Side side, DType precision);

}  // namespace opdiff::trace
