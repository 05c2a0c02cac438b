#include <opdiff/targets/variants/product.h>

#include <algorithm>

namespace opdiff::variants {

std::vector<Slice> slices_of(Index k, Index length) {
  std::vector<Slice> slices;
  for (Index first = 0; first < k; first += length)
    slices.push_back({first, std::min(first + length, k)});
  return slices;
}

void by_slices(cpu::Call<Gemm> call, const std::function<std::vector<Slice>(Index)>& slices,
               Conversion of_total) {
  call.machine.multiply_add = [&, sound = call.machine.multiply_add](Index m, Index n, Index k,
                                                                     const float* a, const float* b,
                                                                     float* c) {
    cpu::Floats total(c, c + (m * n));
    for (const auto& [first, end, backwards] : slices(k)) {
      const Index length = end - first;
      cpu::Floats left(m * length);
      cpu::Floats right(length * n);
      for (Index t = 0; t < length; ++t) {
        const Index term = backwards ? end - 1 - t : first + t;
        for (Index i = 0; i < m; ++i) left[(i * length) + t] = a[(i * k) + term];
        std::copy_n(b + (term * n), n, &right[t * n]);
      }
      cpu::Floats part(m * n);
      sound(m, n, length, left.data(), right.data(), part.data());
      std::ranges::transform(total, part, total.begin(), std::plus<>());
      total = cpu::rounded(of_total, std::move(total));
    }
    std::ranges::copy(total, c);
  };
  cpu::compute(call);
}

}  // namespace opdiff::variants
