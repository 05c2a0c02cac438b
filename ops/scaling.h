// How the elements of a quantised matrix share their scales.
#pragma once

#include <opdiff/ops/fields.h>

namespace opdiff {

enum class Scaling : std::uint8_t { none, tensor, row, block, mx, nvfp4 };

/// What fp32 scales hold: any value, or powers of two.
enum class ScaleFormat : std::uint8_t { fp32, ue8m0 };

inline std::vector<std::string_view> scaling_names() {
  return {"none", "tensor", "row", "block", "mx", "nvfp4"};
}

inline DType scale_dtype_of(Scaling scaling) {
  if (scaling == Scaling::mx) return DType::e8m0;
  return scaling == Scaling::nvfp4 ? DType::e4m3fn : DType::fp32;
}

/// The elements along a row that share a scale. `block` is that number for `Scaling::block`.
inline Index run_of(Scaling scaling, Index row_length, Index block) {
  if (scaling == Scaling::mx) return 32;
  if (scaling == Scaling::nvfp4) return 16;
  return scaling == Scaling::block ? block : row_length;
}

inline std::vector<DType> fp8_formats() {
  return {DType::e4m3fn, DType::e5m2, DType::e4m3fnuz, DType::e5m2fnuz};
}

}  // namespace opdiff
