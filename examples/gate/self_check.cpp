// An engine that checks its own kernels as it starts.
#include <opdiff/jobs/gate/self_check.h>

#include <cmath>
#include <cstdio>

namespace {

using opdiff::Index;
using opdiff::View;

void matmul(View<const float> a, View<const float> b, View<float> c) {
  const Index k = a.shape[1];
  const Index n = c.shape[1];
  for (Index i = 0; i < c.shape[0]; ++i) {
    for (Index j = 0; j < n; ++j) {
      float sum = 0;
      for (Index p = 0; p < k; ++p) sum += a.data[i * k + p] * b.data[p * n + j];
      c.data[i * n + j] = sum;
    }
  }
}

void rmsnorm(View<const float> x, View<const float> weight, View<float> y) {
  const Index n = x.shape[1];
  for (Index row = 0; row < x.shape[0]; ++row) {
    const float* values = x.data + row * n;
    float squares = 0;
    for (Index i = 0; i < n; ++i) squares += values[i] * values[i];
    const float scale = 1 / std::sqrt(squares / static_cast<float>(n) + 1e-6F);
    for (Index i = 0; i < n; ++i) y.data[row * n + i] = values[i] * scale * weight.data[i];
  }
}

}  // namespace

int main() {
  const opdiff::SelfCheck check =
      opdiff::self_check({{"gemm path=fp32", matmul}, {"rmsnorm path=fp32", rmsnorm}});
  if (!check) {
    std::fprintf(stderr, "refusing to serve: %s\n", check.cause.c_str());
    return 1;
  }
  for (const std::string& text : check.cases) std::printf("passed: %s\n", text.c_str());
  std::printf("hash: %s\n", check.hash.c_str());
}
