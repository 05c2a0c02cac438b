#include <opdiff/targets/cpu/kernels.h>

namespace opdiff::cpu {
namespace {

Range flag(const char* name) { return {name, {"false", "true"}}; }

Range paddings() { return {"pad", {"0", "8", "1"}}; }

Range result_formats(const Path& path) {
  if (path.is_fp8()) return {"out_dtype", {"none", "fp32", "fp16"}};
  if (path.result == DType::fp32) return {"out_dtype", {}};
  return {"out_dtype", {"none", "fp32"}};
}

template <class Op>
Kernel plain_kernel(const MachineFor& machine_for) {
  return kernel<Op>(machine_for, [](const Call<Op>& call) { compute(call); });
}

}  // namespace

Sweep full_sweep(const Rope& /*rope*/, const Path& /*path*/) {
  return {{"pairing", {"half", "interleaved"}},
          {"base", {"10000", "500000", "1000"}},
          {"rotary_dim", {"none", "none", "6", "32"}},

          flag("table"),
          {"table_dtype", {"none", "none", "fp32"}},
          {"kv_heads", {"none", "none", "2"}},
          flag("inplace"),
          paddings()};
}

Sweep full_sweep(const Gemm& /*gemm*/, const Path& path) {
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

Sweep full_sweep(const Attention& /*attention*/, const Path& path) {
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

std::vector<std::string> paths_of(const MachineFor& machine_for) {
  std::vector<std::string> names;
  for (const Path& path : all_paths()) {
    if (path.name == path.plain && machine_for(path)) names.emplace_back(path.name);
  }
  return names;
}

std::vector<Kernel> kernels(const MachineFor& machine_for) {
  return {plain_kernel<Rope>(machine_for), plain_kernel<Gemm>(machine_for),
          plain_kernel<Attention>(machine_for)};
}

}  // namespace opdiff::cpu
