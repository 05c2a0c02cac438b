#include <opdiff/core/values.h>
#include <opdiff/targets/faulty/faults.h>

#include <algorithm>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Gemm>;

void dropped_tail(Call call) {
  call.machine.multiply_add = [sound = call.machine.multiply_add](Index m, Index n, Index k,
                                                                  const float* a, const float* b,
                                                                  float* c) {
    for (Index i = 0; i < m; ++i) sound(1, n, k - (k % 8), a + (i * k), b, c + (i * n));
  };
  cpu::compute(call);
}

void scale_twice(Call call) {
  if (call.op.scaling == Scaling::tensor) call.op.alpha *= read_values(call.inputs["b_scale"])[0];
  cpu::compute(call);
}

void tf32_operands(Call call) {
  call.machine.operand = {DType::tf32};
  cpu::compute(call);
}

// The edge columns take a slower route, which parks its sums in bf16 between tiles of k.
void narrow_edge(Call call) {
  call.machine.multiply_add = [sound = call.machine.multiply_add](Index m, Index n, Index k,
                                                                  const float* a, const float* b,
                                                                  float* c) {
    constexpr Index tile = 32;
    for (Index i = 0; i < m; ++i) {
      float* row = c + (i * n);
      for (Index start = 0; start < k; start += tile) {
        const Index edge = n > tile && start > 0 ? n - (n % tile) : n;
        std::ranges::copy(cpu::rounded({DType::bf16}, {row + edge, row + n}), row + edge);
        sound(1, n, std::min(tile, k - start), a + (i * k) + start, b + (start * n), row);
      }
    }
  };
  cpu::compute(call);
}

void overrun(const Call& call) {
  cpu::compute(call);
  const Tensor c = call.outputs["c"].with_rank(3)[0];
  if (call.op.n % 4 == 0 || call.op.trans_c) return;
  write_values(std::vector<double>{0}.data(), c[call.op.m - 1].slice(0, call.op.n, 1));
}

}  // namespace

std::vector<Fault> gemm_faults() {
  return {
      fault<Gemm>("dropped-tail", "leaves out the last k % 8 terms", dropped_tail),
      fault<Gemm>("scale-twice", "applies b_scale twice", scale_twice, {"fp8"}),
      fault<Gemm>("tf32", "declares fp32 and multiplies in tf32", tf32_operands, {"fp32"}),
      fault<Gemm>("narrow-edge", "keeps the sums of the last n % 32 columns in bf16", narrow_edge),
      fault<Gemm>("overrun", "stores one element past the last row if n % 4 != 0", overrun)};
}

}  // namespace opdiff::faulty
