/* The project's kernel, as a plugin. */
#include <opdiff/plugin.h>

/* The kernel under test: one dot product for each element. */
static void sgemm(const opdiff_call* call, const float* a, const float* b, float* c) {
  const int64_t n = opdiff_size(call, "n");
  const int64_t k = opdiff_size(call, "k");
  const int64_t count = opdiff_size(call, "m") * n;
  for (int64_t at = 0; at < count; ++at) {
    float sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += a[at / n * k + p] * b[p * n + at % n];
    c[at] = sum;
  }
}

static int run(const opdiff_call* call) {
  sgemm(call, opdiff_data(call, "a"), opdiff_data(call, "b"), opdiff_data(call, "c"));
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32 alpha=1", run})
