#include <opdiff/targets/cpu/sweeps.h>

#include <opdiff/core/lists.h>

namespace opdiff::cpu {
namespace {

Range flag(const char* name) { return {name, {"false", "true"}}; }
Range rare_flag(const char* name) { return {name, {"false", "false", "false", "true"}}; }
Range paddings() { return {"pad", {"0", "8", "1"}}; }

Range result_formats(const Path& path) {
  if (!path.is_unquantised()) return {"out_dtype", {"none", "fp32", "fp16"}};
  if (path.result == DType::fp32) return {"out_dtype", {}};
  return {"out_dtype", {"none", "fp32"}};
}

Sweep further_gemm(const Path& path) {
  Sweep sweep = {{"groups", {"none", "none", "4", "7"}},
                 {"grouping", {"contiguous", "masked"}},
                 {"group_alignment", {"1", "16", "128"}}};
  if (path.is_fp4()) sweep.push_back({"scaling", {"mx", "nvfp4"}});
  if (!path.is_fp8()) return sweep;
  sweep.insert(sweep.end(), {{"scaling", {"tensor", "none", "row", "block", "block", "mx"}},
                             {"scale_format", {"fp32", "ue8m0"}},
                             {"a_dtype", {"none", "none", "none", "e5m2", "e4m3fnuz"}},
                             {"b_dtype", {"none", "none", "none", "e4m3fnuz", "e5m2fnuz"}}});
  return sweep;
}

Sweep further_attention(const Path& path) {
  Sweep sweep = {{"softcap", {"none", "none", "none", "5", "30"}},
                 rare_flag("alibi"),
                 rare_flag("sinks"),
                 {"lse_base", {"e", "2"}},
                 rare_flag("varlen"),
                 {"page_size", {"none", "none", "none", "none", "16", "48", "1"}},
                 {"pages"},
                 {"v_dim", {"none", "none", "none", "24"}}};
  if (size_of(path.storage) == 2)
    sweep.push_back({"kv_dtype", {"none", "none", "none", "e4m3fn", "e5m2"}});
  if (size_of(path.storage) < 4) sweep.push_back({"scaling", {"none", "tensor"}});
  return sweep;
}

Sweep further_sweep(std::string_view op, const Path& path) {
  if (op == "gemm") return further_gemm(path);
  if (op == "attention") return further_attention(path);
  if (op == "rope") {
    return {{"scaling", {"none", "none", "linear", "yarn", "llama3"}},
            {"factor", {"8", "2.5", "40"}},
            {"original_max_position", {"8192", "4096"}},
            {"beta_fast", {"32", "16"}},
            {"beta_slow"},
            {"truncate", {"true", "false"}},
            {"attention_factor", {"none", "none", "0.9"}},
            {"low_freq_factor"},
            {"high_freq_factor", {"4", "8"}}};
  }
  const Range offsets = {"weight_offset", {"0", "0", "1"}};
  const Range weights = {"weight_dtype", {"none", "none", "fp32"}};
  if (op == "softmax") return {flag("log"), result_formats(path), paddings()};
  if (op == "rmsnorm")
    return {{"eps", {"1e-06", "0.01"}}, flag("residual"), offsets, weights, paddings()};
  if (op == "layernorm") return {{"eps", {"1e-05", "0.01"}}, offsets, weights, paddings()};
  if (op == "glu")
    return {
        {"activation", {"silu", "gelu", "gelu_tanh"}}, {"limit", {"none", "7", "2.5"}}, paddings()};
  if (op == "quantize") {
    return {{"format", {"none", "e2m1", "e5m2", "e4m3fnuz", "e5m2fnuz"}},
            {"scaling", {"tensor", "row", "block", "mx", "nvfp4"}},
            {"block_rows", {"1", "128"}},
            {"block_size", {"128", "32"}},
            {"scale_format", {"fp32", "ue8m0"}},
            {"scale_rounding", {"none", "none", "up", "floor", "even"}},
            {"amax_floor", {"0", "0.0001"}},
            {"max_code", {"none", "none", "none", "224"}},
            rare_flag("static_scale"),
            paddings()};
  }
  if (op == "scale_layout") {
    return {
        {"layout", {"mn_major", "packed_ue8m0", "swizzled"}}, flag("inverse"),
        {"row_alignment", {"none", "none", "1", "32"}},       {"padding", {"zero", "any"}},
        {"scale_dtype", {"none", "none", "e8m0", "e4m3fn"}},  {"scale_format", {"ue8m0", "fp32"}}};
  }
  if (op == "moe_route") {
    return {{"top_k", {"2", "1", "6", "8"}},
            {"scoring", {"softmax", "sigmoid"}},
            flag("renormalize"),
            {"scale", {"1", "2.5"}},
            flag("bias"),
            {"groups", {"1", "4", "8"}},
            {"top_groups", {"none", "2", "3"}},
            {"group_score", {"max", "top2"}},
            {"out_dtype", {"none", "none", "bf16"}},
            paddings()};
  }
  if (op == "moe_dispatch")
    return {{"experts", {"8", "3", "33"}},
            {"expert_alignment", {"1", "128", "16"}},
            {"padding", {"zero", "any"}},
            flag("stable"),
            paddings()};
  return {{"scale", {"1", "2.5"}}, {"weight_dtype", {"none", "none", "bf16"}}, paddings()};
}

}  // namespace

Sweep basic_sweep(std::string_view op, const Path& path) {
  if (op == "rope") {
    return {{"pairing", {"half", "interleaved"}},
            {"base", {"10000", "500000", "1000"}},
            {"rotary_dim", {"none", "none", "6", "32"}},
            flag("table"),
            {"table_dtype", {"none", "none", "fp32"}},
            {"kv_heads", {"none", "none", "2"}},
            flag("inplace"),
            paddings()};
  }
  if (op == "gemm") {
    return {{"batch", {"none", "none", "3", "1"}},
            {"alpha", {"1", "0.7", "-2.5"}},
            {"beta", {"0", "1", "-0.6"}},
            flag("bias"),
            path.is_fp8() ? Range{"scaling", {"tensor", "none"}} : Range{"scaling", {}},
            result_formats(path),
            flag("trans_a"),
            flag("trans_b"),
            flag("trans_c"),
            paddings()};
  }
  if (op != "attention") return {};
  return {
      {"kv_groups", {"1", "2", "3"}},
      {"causal", {"none", "top_left", "bottom_right"}},
      {"window", {"none", "none", "none", "5", "128", "200"}},
      {"scale", {"none", "0.05", "0.3"}},
      flag("lse"),
      path.is_fp8() ? Range{"out_dtype", {"none", "fp32", "fp16", "e4m3fn"}} : result_formats(path),
      {"layout", {"bhld", "blhd"}},
      paddings()};
}

Sweep full_sweep(std::string_view op, const Path& path) {
  Sweep sweep = further_sweep(op, path);
  for (Range& range : basic_sweep(op, path)) {
    if (!contains(sweep, range.name, &Range::name)) sweep.push_back(std::move(range));
  }
  return sweep;
}

}  // namespace opdiff::cpu
