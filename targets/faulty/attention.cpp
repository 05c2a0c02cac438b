#include <opdiff/core/values.h>
#include <opdiff/targets/faulty/faults.h>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Attention>;

void top_left(Call call) {
  if (call.op.causal == Causal::bottom_right) call.op.causal = Causal::top_left;
  cpu::compute(call);
}

void wide_window(Call call) {
  if (call.op.window) ++*call.op.window;
  cpu::compute(call);
}

void head_modulo(Call call) {
  for (const char* name : {"k", "v"}) {
    const Tensor grouped = call.inputs[name];
    const Tensor repeated =
        Tensor::empty(grouped.dtype, {call.op.batch, call.op.heads, call.op.kv_len, call.op.dim});
    for (Index head = 0; head < call.op.heads; ++head) {
      copy_elements(grouped.slice(1, head % call.op.kv_heads(), 1), repeated.slice(1, head, 1));
    }
    call.inputs.assign(name, repeated);
  }
  cpu::compute(call);
}

void default_scale(Call call) {
  call.op.scale.reset();
  cpu::compute(call);
}

void truncated_result(Call call) {
  const Tensor out = call.outputs["out"];
  call.outputs.assign("out", Tensor::empty(DType::fp32, out.shape));
  cpu::compute(call);
  write_values(read_values(call.outputs["out"]).data(), out, Rounding::toward_zero);
}

}  // namespace

std::vector<Fault> attention_faults() {
  return {fault<Attention>("top-left", "aligns every causal mask to the top left", top_left),
          fault<Attention>("wide-window", "sees one key more than the window", wide_window),
          fault<Attention>("head-modulo", "gives head h the KV head h % kv_heads", head_modulo),
          fault<Attention>("default-scale", "ignores the scale it is given", default_scale),
          fault<Attention>("truncated", "rounds its result toward zero", truncated_result,
                           {"bf16", "fp16"})};
}

}  // namespace opdiff::faulty
