// The middle of some times.
#pragma once

#include <algorithm>
#include <vector>

namespace opdiff {

/// Of a list that is not empty.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace opdiff
