/* The plugin of docs/signoff.md. With -DOPERAND_BITS=N it stands for a matrix unit that keeps N
 * mantissa bits of each operand, as TF32 keeps 10. */
#include <opdiff/plugin.h>

#ifndef OPERAND_BITS
#define OPERAND_BITS 23
#endif

static float operand(float value) {
  const uint32_t last_place = 1U << (23 - OPERAND_BITS);
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + last_place / 2) & ~(last_place - 1);
  memcpy(&value, &bits, sizeof bits);
  return value;
}

static int run(const opdiff_call* call) {
  const int64_t n = opdiff_size(call, "n");
  const int64_t k = opdiff_size(call, "k");
  const float* a = opdiff_data(call, "a");
  const float* b = opdiff_data(call, "b");
  float* c = opdiff_data(call, "c");
  for (int64_t i = 0; i < opdiff_size(call, "m"); ++i, a += k, c += n) {
    memset(c, 0, n * sizeof *c);
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j) c[j] += operand(a[p]) * operand(b[p * n + j]);
    }
  }
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32", run})
