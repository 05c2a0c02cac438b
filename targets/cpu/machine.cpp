#include <opdiff/targets/cpu/machine.h>

#include <opdiff/core/values.h>

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/targets/cpu/machine.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::cpu::HWY_NAMESPACE {
namespace {

// The compiler vectorises across a row, which leaves each sum in its order.
template <class Step>
HWY_INLINE void sum_in_order(Index m, Index n, Index k, const float* a, const float* b,
                             float* __restrict c, Step step) {
  for (Index i = 0; i < m; ++i) {
    for (Index t = 0; t < k; ++t) {
      const float left = a[(i * k) + t];
      for (Index j = 0; j < n; ++j) c[(i * n) + j] = step(left, b[(t * n) + j], c[(i * n) + j]);
    }
  }
}

void serial_multiply_add(Index m, Index n, Index k, const float* a, const float* b,
                         float* __restrict c) {
  sum_in_order(m, n, k, a, b, c, [](float x, float y, float z) HWY_ATTR { return (x * y) + z; });
}

void fused_multiply_add(Index m, Index n, Index k, const float* a, const float* b,
                        float* __restrict c) {
  sum_in_order(m, n, k, a, b, c,
               [](float x, float y, float z) HWY_ATTR { return std::fma(x, y, z); });
}

}  // namespace
}  // namespace opdiff::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff::cpu {

HWY_EXPORT(serial_multiply_add);
HWY_EXPORT(fused_multiply_add);

Machine fused_fp32_machine() {
  return {[](auto... arguments) { HWY_DYNAMIC_DISPATCH(fused_multiply_add)(arguments...); },
          {DType::fp32}};
}

Machine plain_machine(const Path& path) {
  const bool truncates = path.admits(Shortcut::truncated_operands);
  return {[](auto... arguments) { HWY_DYNAMIC_DISPATCH(serial_multiply_add)(arguments...); },
          {path.operand, truncates ? Rounding::toward_zero : Rounding::nearest_even}};
}

Floats load(const Tensor& tensor) {
  const std::vector<double> values = read_values(tensor);
  return {values.begin(), values.end()};
}

void store(const Floats& values, const Tensor& tensor) {
  write_values(std::vector<double>(values.begin(), values.end()).data(), tensor);
}

Floats rounded(const Conversion& conversion, Floats values) {
  if (conversion.dtype == DType::fp32) return values;
  std::vector<double> wide(values.begin(), values.end());
  round_values(conversion, wide.data(), wide.size());
  std::ranges::copy(wide, values.begin());
  return values;
}

}  // namespace opdiff::cpu
#endif
