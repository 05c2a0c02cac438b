/* A GEMM that misbehaves in a way chosen by m, and a second one for another path. */
#include <opdiff/plugin.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum Fault {
  crashes = 101,
  aborts,
  hangs,
  reads_past,
  reads_before,
  writes_past,
  fails,
  declines,
  drops_a_term
};

static int gemm(const opdiff_call* call) {
  const int64_t m = opdiff_size(call, "m");
  const int64_t n = opdiff_size(call, "n");
  const int64_t k = opdiff_size(call, "k");
  const volatile float* a = opdiff_data(call, "a");
  const opdiff_tensor* b = opdiff_tensor_named(call, "b");
  float* c = opdiff_data(call, "c");
  if ((uintptr_t)a % 4 != 0 || b->shape[0] != n || !opdiff_is(call, "scaling", "none")) return 2;
  for (int64_t i = 0; i < m * n; ++i) {
    c[i] = 0;
    for (int64_t p = m == drops_a_term; p < k; ++p)
      c[i] += a[i / n * k + p] * ((const float*)b->data)[i % n * b->strides[0] + p];
  }
  if (m == crashes) c[0] = a[-(int64_t)((uintptr_t)a / 4) + 2];
  if (m == aborts) abort();
  if (m == hangs) pause();
  if (m == reads_past) (void)a[m * k];
  if (m == reads_before) (void)a[-16];
  if (m == writes_past) c[m * n] = 0;
  snprintf(call->message, call->message_size, "%d rows", (int)m);
  if (m == fails) return 7;
  return m == declines ? OPDIFF_UNSUPPORTED : OPDIFF_OK;
}

static int nothing(const opdiff_call* call) { return call->input_count == 2 ? OPDIFF_OK : 1; }

#ifdef FROM_THE_FUTURE
#undef OPDIFF_PLUGIN_VERSION
#define OPDIFF_PLUGIN_VERSION 2
#endif

OPDIFF_PLUGIN({"gemm path=fp32 axes.b=n,k strided=b alignment=4 timeout=2", gemm},
              {"gemm path=bf16", nothing})
