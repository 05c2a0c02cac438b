#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/targets/cuda/kernels/kernels.h>
#include <opdiff/targets/module.h>

#include <algorithm>

namespace opdiff::cuda {
namespace {

template <class Op>
Kernel kernel(Place place, const Device& device, const std::vector<std::string>& paths) {
  const auto call_for = [=](const Case& c) -> DeviceCall {
    return [place, op = read<Op>(c), path = c.path](const Tensors& in, const Tensors& out) {
      return launch(place, op, path, in, out);
    };
  };
  const auto timer = [=](const Case& c, const Tensors& inputs, const Tensors& outputs) {
    return timer_on(place, inputs, outputs, call_for(c));
  };
  const auto run = [=](const Case& c, const Tensors& inputs, const Tensors& outputs) -> Outcome {
    // RoPE and attention compute in fp32, which suits any path; the GEMM needs its operands'
    // format.
    const bool takes = std::ranges::any_of(paths, [&](const std::string& name) {
      const Path& own = find_path(name);
      return std::is_same_v<Op, Gemm> ? own.operand == c.path.operand
                                      : own.storage == c.path.storage;
    });
    if constexpr (std::is_same_v<Op, Gemm>) {
      if (read<Gemm>(c).has_scale_matrices())
        return Unsupported{"takes scales of whole tensors only"};
    }
    if (!takes) return Unsupported{"has no kernel for " + std::string(c.path.name)};
    return on_copies(place, inputs, outputs, call_for(c));
  };
  return {.op = std::string(Op::name),
          .paths = paths,
          .claims = [](const Path& path) { return cpu::basic_sweep(Op::name, path); },
          .run = run,
          .deterministic = true,
          .reentrant = place == Place::host,
          .identity = device.identity,
          .timer = timer};
}

}  // namespace
}  // namespace opdiff::cuda

void opdiff_add_kernels(std::string_view target, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff;
  using namespace opdiff::cuda;
  const Place place = target == "cuda:on-host" ? Place::host : Place::device;
  const Device device = place == Place::device
                            ? open_device()
                            : Device{90, {{"device", "host"}, {"capability", "90"}}};
  std::vector<std::string> products = {"tf32", "bf16", "fp16"};
  if (device.capability >= 89) products.emplace_back("fp8-fast-accum");
  kernels = {kernel<Rope>(place, device, {"fp32", "bf16", "fp16"}),
             kernel<Gemm>(place, device, products),
             kernel<Attention>(place, device, {"fp32", "bf16", "fp16"})};
}
