/* A GEMM plugin whose speed is set when it is built. With -DEXTRA=10 it computes a tenth of its
 * rows twice, by the same code. With -DWRONG it leaves out the last term. */
#include <opdiff/plugin.h>

#ifndef EXTRA
#define EXTRA 0
#endif
#ifndef WRONG
#define WRONG 0
#endif

/* Read at run time, so that every build has the same instructions at the same addresses. */
static volatile const int64_t extra_percent = EXTRA;

static int run(const opdiff_call* call) {
  const int64_t m = opdiff_size(call, "m");
  const int64_t n = opdiff_size(call, "n");
  const int64_t k = opdiff_size(call, "k");
  const float* a = opdiff_data(call, "a");
  const float* b = opdiff_data(call, "b");
  float* c = opdiff_data(call, "c");
  const int64_t rows = m + (m * extra_percent / 100);
  for (int64_t turn = 0; turn < rows; ++turn) {
    const int64_t i = turn % m;
    float* row = c + (i * n);
    for (int64_t j = 0; j < n; ++j) row[j] = 0;
    for (int64_t p = 0; p < k - WRONG; ++p) {
      const float factor = a[(i * k) + p];
      for (int64_t j = 0; j < n; ++j) row[j] += factor * b[(p * n) + j];
    }
  }
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32", run})
