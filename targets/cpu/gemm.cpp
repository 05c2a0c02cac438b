#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/threads.h>

namespace opdiff::cpu {

void compute(const Call<Gemm>& call) {
  const Gemm& gemm = call.op;
  const Floats a = rounded(call.machine.operand, load(call.inputs["a"]));
  const Floats b = rounded(call.machine.operand, load(call.inputs["b"]));
  Floats c(call.outputs["c"].size());
  for (Index i = 0; i < gemm.batch.value_or(1); ++i) {
    parallel_ranges(gemm.m, 64, [&](Index first, Index rows) {
      const Index row = (i * gemm.m) + first;
      call.machine.multiply_add(rows, gemm.n, gemm.k, &a[row * gemm.k], &b[i * gemm.k * gemm.n],
                                &c[row * gemm.n]);
    });
  }

  auto factor = static_cast<float>(gemm.alpha);
  if (gemm.scaling == Scaling::tensor) {
    factor *= load(call.inputs["a_scale"])[0] * load(call.inputs["b_scale"])[0];
  }
  for (float& value : c) value *= factor;
  if (gemm.beta != 0) {
    const Floats previous = load(call.inputs["c"]);
    for (std::size_t i = 0; i < c.size(); ++i) c[i] += static_cast<float>(gemm.beta) * previous[i];
  }
  if (gemm.bias) {
    const Floats bias = load(call.inputs["bias"]);
    for (Index start = 0; start < std::ssize(c); start += gemm.n) {
      for (Index j = 0; j < gemm.n; ++j) c[start + j] += bias[j];
    }
  }
  store(c, call.outputs["c"]);
}

}  // namespace opdiff::cpu
