#include <opdiff/targets/cpu/kernels.h>

namespace opdiff::cpu {
namespace {

template <class Op>
Kernel full_kernel(const MachineFor& machine_for, const std::function<bool(const Path&)>& takes) {
  Kernel result = kernel<Op>(machine_for, [](const Call<Op>& call) { compute(call); });
  result.paths = paths_of(machine_for, takes);
  result.claims = [](const Path& path) { return full_sweep(Op::name, path); };
  return result;
}

/// With no matrix product, tf32 is fp32 again.
template <class Op>
Kernel vector_kernel() {
  return full_kernel<Op>(plain_machine, [](const Path& path) {
    return path.storage == path.operand && path.is_unquantised();
  });
}

}  // namespace

std::vector<std::string> paths_of(const MachineFor& machine_for,
                                  const std::function<bool(const Path&)>& takes) {
  std::vector<std::string> names;
  for (const Path& path : all_paths()) {
    if (path.name == path.plain && takes(path) && machine_for(path)) names.emplace_back(path.name);
  }
  return names;
}

std::vector<Kernel> matrix_kernels(const MachineFor& machine_for) {
  const auto no_fp4 = [](const Path& path) { return !path.is_fp4(); };
  return {full_kernel<Rope>(machine_for, no_fp4), full_kernel<Gemm>(machine_for, Gemm::takes),
          full_kernel<Attention>(machine_for, no_fp4)};
}

std::vector<Kernel> kernels() {
  std::vector<Kernel> all = matrix_kernels(plain_machine);
  all.insert(
      all.end(),
      {vector_kernel<Softmax>(), vector_kernel<RmsNorm>(), vector_kernel<LayerNorm>(),
       vector_kernel<Glu>(), vector_kernel<Quantize>(),
       full_kernel<ScaleLayout>(
           plain_machine, [](const Path& path) { return path.name == ScaleLayout::usual_path; }),
       vector_kernel<MoeRoute>(),
       full_kernel<MoeDispatch>(
           plain_machine,
           [](const Path& path) { return path.name == "bf16" || path.name == "fp8"; }),
       vector_kernel<MoeCombine>()});
  return all;
}

}  // namespace opdiff::cpu
