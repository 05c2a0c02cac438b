#include <opdiff/targets/emulated/target.h>

#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/tolerance/sums.h>

namespace opdiff::emulated {
namespace {

std::optional<cpu::Machine> machine_of(Gpu gpu, const Path& path) {
  cpu::Machine machine = cpu::plain_machine(path);
  if (path.operand == DType::fp32) return cpu::fused_fp32_machine();
  const std::optional<TensorCoreChain> chain = tensor_core_chain(gpu, path);
  if (!chain) return {};
  if (path.operand == DType::tf32 && machine.operand.rounding == Rounding::nearest_even) {
    machine.operand.rounding = Rounding::ties_away;  // as cvt.rna does
  }
  machine.multiply_add = [chain = *chain](Index m, Index n, Index k, const float* a, const float* b,
                                          float* c) {
    using Floats = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    Eigen::Map<Floats> sums(c, m, n);
    sums = chain
               .multiply_add(Eigen::Map<const Floats>(a, m, k).cast<double>(),
                             Eigen::Map<const Floats>(b, k, n).cast<double>(), sums.cast<double>())
               .cast<float>();
  };
  return machine;
}

}  // namespace

std::vector<Kernel> kernels(Gpu gpu) {
  return cpu::matrix_kernels([gpu](const Path& path) { return machine_of(gpu, path); });
}

std::vector<Kernel> unpromoted_kernels(Gpu gpu) {
  std::vector<Kernel> all = cpu::matrix_kernels([gpu](Path path) {
    path.shortcuts.push_back(Shortcut::narrow_accumulator);
    return machine_of(gpu, path);
  });
  std::erase_if(all, [](const Kernel& kernel) { return kernel.op != Gemm::name; });
  all[0].paths = {"fp8-fast-accum"};
  return all;
}

}  // namespace opdiff::emulated
