// Plain kernels at working precision. They share no indexing or masking with the reference.
#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/moe.h>
#include <opdiff/ops/quantize.h>
#include <opdiff/ops/rope.h>
#include <opdiff/ops/scale_layout.h>
#include <opdiff/targets/cpu/machine.h>
#include <opdiff/targets/cpu/sweeps.h>
#include <opdiff/targets/timer.h>

namespace opdiff::cpu {

/// One call, with the operator's settings read.
template <class Op>
struct Call {
  Op op;
  Path path;
  Machine machine;
  Tensors inputs;
  Tensors outputs;
};

void compute(const Call<Rope>& call);
void compute(const Call<Gemm>& call);
void compute(const Call<Attention>& call);
void compute(const Call<Softmax>& call);
void compute(const Call<RmsNorm>& call);
void compute(const Call<LayerNorm>& call);
void compute(const Call<Glu>& call);
void compute(const Call<Quantize>& call);
void compute(const Call<ScaleLayout>& call);
void compute(const Call<MoeRoute>& call);
void compute(const Call<MoeDispatch>& call);
void compute(const Call<MoeCombine>& call);

/// The plain paths that the machine follows, of those that an operator takes.
std::vector<std::string> paths_of(const MachineFor& machine_for,
                                  const std::function<bool(const Path&)>& takes);

/// A kernel with the options of `basic_sweep`, on the paths that need no others.
template <class Op>
Kernel kernel(const MachineFor& machine_for, const std::function<void(Call<Op>)>& body) {
  return {std::string(Op::name),
          paths_of(machine_for, [](const Path& path) { return !path.is_fp4(); }),
          [](const Path& path) { return basic_sweep(Op::name, path); },
          [=](const Case& c, const Tensors& inputs, const Tensors& outputs) -> Outcome {
            const Op op = read<Op>(c);
            Path path = c.path;
            if constexpr (std::is_same_v<Op, Gemm>) path = op.arithmetic(path);
            std::optional<Machine> machine = machine_for(path);
            if (!machine) return Unsupported{"has no arithmetic for " + std::string(c.path.name)};
            Call<Op> call{op, c.path, std::move(*machine), inputs, outputs};
            const Timed timed;
            body(std::move(call));
            return {};
          },
          true,
          true};
}

/// Those with matrix products, and RoPE.
std::vector<Kernel> matrix_kernels(const MachineFor& machine_for);
/// Every operator, on the plain machine.
std::vector<Kernel> kernels();

}  // namespace opdiff::cpu
