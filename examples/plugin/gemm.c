/* A plugin in C:
 *   cc -O2 -shared -fPIC -I PREFIX/include gemm.c -o libmine.so
 *   opdiff run --target ./libmine.so */
#include <opdiff/plugin.h>

/* The kernel under test. */
static void sgemm(int64_t m, int64_t n, int64_t k, float alpha, const float* a, const float* b,
                  float* c) {
  for (int64_t i = 0; i < m; ++i) {
    float* row = c + i * n;
    for (int64_t j = 0; j < n; ++j) row[j] = 0;
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) row[j] += a[i * k + p] * b[p * n + j];
    }
    for (int64_t j = 0; j < n; ++j) row[j] *= alpha;
  }
}

static int run(const opdiff_call* call) {
  sgemm(opdiff_size(call, "m"), opdiff_size(call, "n"), opdiff_size(call, "k"),
        (float)opdiff_number(call, "alpha"), opdiff_data(call, "a"), opdiff_data(call, "b"),
        opdiff_data(call, "c"));
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32 alpha=1,0.5", run})
