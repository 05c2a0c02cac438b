// A host kernel under GoogleTest: a test for each case, and the matcher on tensors of one's own.
#include <opdiff/gtest.h>

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

namespace {

using opdiff::Index;
using opdiff::View;

/// The kernel under test. Its weights are [n, k], and it needs k in multiples of 4.
void linear(const float* x, const float* w, float* y, Index m, Index n, Index k) {
  for (Index i = 0; i < m; ++i) {
    for (Index j = 0; j < n; ++j) {
      const float* row = x + i * k;
      const float* column = w + j * k;
      float sum = 0;
      for (Index p = 0; p < k; p += 4) {
        sum += (row[p] * column[p] + row[p + 1] * column[p + 1]) +
               (row[p + 2] * column[p + 2] + row[p + 3] * column[p + 3]);
      }
      y[i * n + j] = sum;
    }
  }
}

OPDIFF_TEST(Linear, Gemm, "gemm path=fp32 axes.b=n,k multiple_of.k=4",
            [](View<const float> a, View<const float> b, View<float> c) {
              linear(a.data, b.data, c.data, c.shape[0], c.shape[1], a.shape[1]);
            });

TEST(Linear, OnMyOwnTensors) {
  constexpr Index m = 20;
  constexpr Index n = 30;
  constexpr Index k = 64;
  std::vector<float> x(m * k);
  std::vector<float> w(n * k);
  std::vector<float> y(m * n);
  for (Index i = 0; i < m * k; ++i) x[i] = std::sin(static_cast<float>(i * i));
  for (Index i = 0; i < n * k; ++i) w[i] = std::cos(static_cast<float>(i * i));

  linear(x.data(), w.data(), y.data(), m, n, k);

  using opdiff::tensor_at;
  EXPECT_THAT(tensor_at(y.data(), {m, n}),
              opdiff::IsResultOf("gemm axes.b=n,k",
                                 {tensor_at(x.data(), {m, k}), tensor_at(w.data(), {n, k})}));
}

}  // namespace
