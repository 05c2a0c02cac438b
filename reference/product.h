// Eigen's fp64 matrix product, built for each instruction set. Use `multiply` from matrix.h.
#pragma once

#include <cstdint>

namespace opdiff {

/// c = a b, row-major. With `b_transposed`, b is stored as [n, k].
struct ProductCall {
  std::int64_t m, n, k;
  const double* a;
  std::int64_t a_stride;
  const double* b;
  std::int64_t b_stride;
  bool b_transposed;
  double* c;
  std::int64_t c_stride;
};

void product_baseline(const ProductCall& call);
void product_avx2(const ProductCall& call);
void product_avx512(const ProductCall& call);

}  // namespace opdiff
