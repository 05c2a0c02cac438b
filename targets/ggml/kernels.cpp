// ggml's CPU kernels. ggml aborts on a call that it does not take, so each is screened first.
#include <opdiff/core/values.h>
#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/rope.h>
#include <opdiff/targets/ggml/graph.h>
#include <opdiff/targets/module.h>

#include <cmath>
#include <limits>

namespace opdiff::ggml {
namespace {

Outcome run_rope(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (c.path.storage != DType::fp32 && c.path.storage != DType::fp16) {
    return Unsupported{"ggml_rope takes fp32 and fp16"};
  }
  const auto rope = read<Rope>(c);
  const Tensor positions = converted(inputs["positions"], DType::int32);
  const Graph graph;
  const int mode = rope.pairing == Pairing::half ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL;
  if (rope.scaling == Rope::Scaling::llama3)
    return Unsupported{"ggml leaves llama3's factors to its caller"};
  const bool is_yarn = rope.scaling == Rope::Scaling::yarn;
  // ggml multiplies its attention factor by YaRN's usual one.
  const double usual = 1 + (0.1 * std::log(rope.factor));
  graph.compute(
      ggml_rope_ext(graph.context(), graph.wrap(inputs["x"]), graph.wrap(positions), nullptr,
                    static_cast<int>(rope.rotary_dim.value_or(rope.dim)), mode,
                    static_cast<int>(rope.original_max_position), static_cast<float>(rope.base),
                    rope.scaling == Rope::Scaling::none ? 1 : static_cast<float>(1 / rope.factor),
                    is_yarn ? 1 : 0,
                    static_cast<float>(is_yarn ? rope.attention_factor.value_or(usual) / usual : 1),
                    static_cast<float>(rope.beta_fast), static_cast<float>(rope.beta_slow)),
      outputs["y"]);
  return {};
}

Sweep rope_claims(const Path& /*path*/) {
  return {{"pairing", {"interleaved", "half"}},
          {"base", {"10000", "500000", "1000"}},
          {"rotary_dim", {"none", "none", "6", "32"}},

          {"scaling", {"none", "none", "linear", "yarn"}},
          {"factor", {"8", "2.5"}},
          {"original_max_position", {"8192", "4096"}},
          {"beta_fast", {"32", "16"}},
          {"attention_factor", {"none", "0.9"}},
          {"inplace", {"false", "true"}},
          {"pad", {"0", "8", "1"}}};
}

Outcome run_gemm(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (!c.path.is_unquantised() || !read<Gemm>(c).trans_b || outputs["c"].dtype != DType::fp32) {
    return Unsupported{"ggml_mul_mat needs trans_b=true, an fp32 result, and no FP8"};
  }
  const Graph graph;
  const Tensor& b = inputs["b"];
  graph.compute(ggml_mul_mat(graph.context(), graph.wrap(b.swap_axes(b.rank() - 2, b.rank() - 1)),
                             graph.wrap(inputs["a"])),
                outputs["c"]);
  return {};
}

Sweep gemm_claims(const Path& /*path*/) {
  return {{"trans_b", {"true"}},
          {"out_dtype", {"fp32"}},
          {"batch", {"none", "none", "3", "1"}},
          {"pad", {"0", "8", "1"}}};
}

/// ggml leaves the mask to its caller.
Tensor additive_mask(const Attention& attention) {
  const Index shift =
      attention.causal == Causal::bottom_right ? attention.kv_len - attention.q_len : 0;
  const Index window = attention.window.value_or(std::numeric_limits<Index>::max());
  std::vector<double> values;
  for (Index query = 0; query < attention.q_len; ++query) {
    for (Index key = 0; key < attention.kv_len; ++key) {
      const Index behind = query + shift - key;
      values.push_back(attention.causal == Causal::none || (behind >= 0 && behind < window)
                           ? 0
                           : -std::numeric_limits<double>::infinity());
    }
  }
  return make_tensor(DType::fp16, {attention.q_len, attention.kv_len}, values);
}

/// With a softcap and no mask, ggml gives weight to the padding of its last tile of keys. Unless it
/// is run `directly`, it gets a mask then.
template <bool directly>
Outcome run_attention(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const auto attention = read<Attention>(c);
  if (c.path.is_fp8() || attention.layout != HeadLayout::blhd ||
      outputs["out"].dtype != DType::fp32) {
    return Unsupported{"ggml_flash_attn_ext needs layout=blhd, an fp32 result, and no FP8"};
  }
  const Tensor q = converted(inputs["q"], DType::fp32);  // exact; ggml takes q in fp32 alone
  const bool masked = attention.causal != Causal::none || (attention.softcap && !directly);
  const Tensor mask = masked ? additive_mask(attention) : Tensor();
  const Graph graph;
  ggml_tensor* node = ggml_flash_attn_ext(
      graph.context(), graph.wrap(q), graph.wrap(inputs["k"]), graph.wrap(inputs["v"]),
      masked ? graph.wrap(mask) : nullptr, static_cast<float>(attention.resolved_scale()), 0,
      static_cast<float>(attention.softcap.value_or(0)));
  if (attention.sinks) ggml_flash_attn_ext_add_sinks(node, graph.wrap(inputs["sinks"]));
  ggml_flash_attn_ext_set_prec(node, GGML_PREC_F32);  // as llama.cpp does
  graph.compute(node, outputs["out"].swap_axes(1, 2));
  return {};
}

Sweep attention_claims(const Path& /*path*/) {
  return {{"layout", {"blhd"}},
          {"out_dtype", {"fp32"}},
          {"kv_groups", {"1", "2", "3"}},
          {"causal", {"none", "top_left", "bottom_right"}},
          {"window", {"none", "none", "none", "5", "128", "200"}},
          {"scale", {"none", "0.05", "0.3"}},
          {"softcap", {"none", "none", "5", "30"}},
          {"sinks", {"false", "false", "true"}},
          {"v_dim", {"none", "none", "none", "24"}}};
}

}  // namespace
}  // namespace opdiff::ggml

void opdiff_add_kernels(std::string_view target, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff::ggml;
  if (target == "ggml:direct") {
    kernels.push_back({"attention", {"fp32"}, attention_claims, run_attention<true>});
    return;
  }
  kernels.push_back({"rope", {"fp32", "fp16"}, rope_claims, run_rope});
  kernels.push_back({"gemm", {"fp32", "bf16", "fp16"}, gemm_claims, run_gemm});
  // With fp16 values and fewer than 64 queries, ggml sums over the keys in fp16: docs/targets.md.
  kernels.push_back(
      {"attention", {"fp32", "bf16", "fp16-accum"}, attention_claims, run_attention<false>});
  add_row_kernels(kernels);
}
