// How far one tensor is from another, in a way that outliers neither dominate nor dilute.
#pragma once

#include <opdiff/jobs/trace/elements.h>

namespace opdiff::trace {

/// Each element's error is taken over its own size, or over what is usual for its row and channel
/// if that is more. Rows that are 0 in both tensors, as padding is, hold NaN and count for nothing.
struct Distance {
  std::vector<float> rows;  ///< the rms of each row
  double typical = 0;       ///< their median
  double gain = 0;          ///< the median, over the rows, of the factor between the two, less 1
  double shared_gain = 0;   ///< the size of it that three rows in four reach
  double channel = 0;       ///< of the channel that errs most in most rows
  Index worst_channel = 0;
  double distinct_rows = 0;  ///< how many they are worth, where some repeat the one before
  Index non_finite = 0;      ///< elements of which only one is finite, or that differ and are not
  Index first_non_finite_row = 0;
  Index reference_nans = 0;
  Index reference_infinities = 0;
  Index differing = 0;  ///< for integers, which have nothing else

  [[nodiscard]] double worst() const;
};

/// The length of a row: the last axis, with those before it while it is short.
Index row_width(const Shape& shape);

/// `least` is the size below which the format has no more relative precision.
Distance measure(const Elements& reference, const Elements& other, Index width, double least);
Distance measure(const Tensor& reference, const Tensor& other, Index width, double least = 0);

/// Of the values that are not NaN; 0 if there is none.
double quantile(std::vector<float> values, double share);

}  // namespace opdiff::trace
