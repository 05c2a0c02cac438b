// Results of any shape as matrices, for the tolerances that are measured from a reference.
// Internal.
#pragma once

#include <opdiff/ops/path.h>
#include <opdiff/reference/arrays.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>

namespace opdiff {

/// The precision of the roundings that the path admits inside a kernel.
inline const Format& inner_format(const Path& path) {
  return format_of(path.is_fp8() ? path.result : path.operand);
}

/// Gains need rows, so a vector is cut into some.
inline Index row_length_of(const Shape& shape) {
  if (shape.size() > 1) return shape.back();
  const Index size = element_count(shape);
  Index length = std::clamp<Index>(size / margins::least_count, 1, 1024);
  while (size % length != 0) --length;
  return length;
}

inline Eigen::Map<Matrix> in_rows(const Tensor& wide) {
  const Index length = row_length_of(wide.shape);
  return {wide.as<double>(), wide.size() / length, length};
}

template <class Expression>
Matrix finite_part(const Expression& values) {
  return evaluated(finite(values));
}

}  // namespace opdiff
