// Plain kernels at working precision. They share no indexing or masking with the reference.
#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/rope.h>
#include <opdiff/targets/cpu/machine.h>
#include <opdiff/targets/target.h>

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

/// Every option of the operator, each with a few values.
Sweep full_sweep(const Rope& rope, const Path& path);
Sweep full_sweep(const Gemm& gemm, const Path& path);
Sweep full_sweep(const Attention& attention, const Path& path);

/// The plain paths that the machine follows.
std::vector<std::string> paths_of(const MachineFor& machine_for);

template <class Op>
Kernel kernel(const MachineFor& machine_for, const std::function<void(Call<Op>)>& body) {
  return {std::string(Op::name),
          paths_of(machine_for),
          [](const Path& path) { return full_sweep(Op(), path); },
          [=](const Case& c, const Tensors& inputs, const Tensors& outputs) -> Outcome {
            std::optional<Machine> machine = machine_for(c.path);
            if (!machine) return Unsupported{"has no arithmetic for " + std::string(c.path.name)};
            body({read<Op>(c), c.path, std::move(*machine), inputs, outputs});
            return {};
          },
          true,
          true};
}

std::vector<Kernel> kernels(const MachineFor& machine_for);

}  // namespace opdiff::cpu
