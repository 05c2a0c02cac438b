// A GEMM that faults the CUDA context when m is 13, and otherwise writes just before its result.
#include <opdiff/ops/gemm.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/cuda/kernels/grid.cuh>

namespace {

struct StoreOne {
  float* address;

  OPDIFF_SHARED void operator()(opdiff::Index) const { *address = 1; }
};

}  // namespace

void opdiff_add_kernels(std::string_view, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff;
  cuda::open_device();
  const auto run = [](const Case& c, const Tensors& inputs, const Tensors& outputs) {
    return cuda::on_copies(
        cuda::Place::device, inputs, outputs, [&](const Tensors&, const Tensors& out) {
          cuda::launch_on_device(
              1, StoreOne{read<Gemm>(c).m == 13 ? nullptr : out["c"].as<float>() - 1});
          return Outcome();
        });
  };
  kernels.push_back({"gemm", {"fp32"}, [](const Path&) { return Sweep(); }, run});
}
