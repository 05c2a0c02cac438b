/* The project's kernel, as a plugin. */
#include <opdiff/plugin.h>

#include <string.h>

/* The kernel under test. */
static void sgemm(const opdiff_call* call, const float* a, const float* b, float* c) {
  const int64_t n = opdiff_size(call, "n");
  const int64_t k = opdiff_size(call, "k");
  for (int64_t rows = opdiff_size(call, "m"); rows > 0; --rows, a += k, c += n) {
    memset(c, 0, n * sizeof *c);
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) c[j] += a[p] * b[p * n + j];
    }
  }
}

static int run(const opdiff_call* call) {
  sgemm(call, opdiff_data(call, "a"), opdiff_data(call, "b"), opdiff_data(call, "c"));
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32 alpha=1", run})
