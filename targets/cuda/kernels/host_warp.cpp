#include <opdiff/targets/cuda/kernels/host_warp.h>

#include <opdiff/core/convert.h>
#include <opdiff/tolerance/tensor_core.h>

#include <algorithm>

namespace opdiff::cuda {

// Written from the matrices' side, the other way round from the kernel's loads: each 32-bit word of
// a row of a, or of a column of b, is looked up in the lane that the PTX manual gives it to.
void host_mma(DType operand, Fragment* lanes) {
  constexpr Index m = 16;
  constexpr Index n = 8;
  constexpr Index words = 8;
  const Index k = words * 4 / static_cast<Index>(size_of(operand));
  std::array<std::uint32_t, (m + n) * words> codes;
  for (Index word = 0; word < words; ++word) {
    for (Index row = 0; row < m; ++row) {
      codes[(row * words) + word] = lanes[(row % 8 * 4) + (word % 4)].a[(row / 8) + (word / 4 * 2)];
    }
    for (Index column = 0; column < n; ++column) {
      codes[((m + column) * words) + word] = lanes[(column * 4) + (word % 4)].b[word / 4];
    }
  }
  std::array<double, (m + n) * words * 4> values;
  decode(operand, codes.data(), values.data(),
         (m + n) * k);  // drops tf32's low bits, as the GPU does
  std::array<double, n * words * 4> b;
  for (Index i = 0; i < k * n; ++i) b[i] = values[((m + (i % n)) * k) + (i / n)];

  const auto held = [&](Index i) -> float& {
    return lanes[(i / n % 8 * 4) + (i % n / 2)].c[(i / n / 8 * 2) + (i % 2)];
  };
  std::array<double, m * n> c;
  for (Index i = 0; i < m * n; ++i) c[i] = held(i);
  multiply_add(mma_sync_core(Gpu::h100, operand), m, n, k, {values.data(), k}, {b.data(), n},
               {c.data(), n});
  for (Index i = 0; i < m * n; ++i) held(i) = static_cast<float>(c[i]);
}

}  // namespace opdiff::cuda
