// Kernels that are wrong on purpose, each a small change to a working `cpu` kernel.
#pragma once

#include <opdiff/targets/cpu/kernels.h>

namespace opdiff::faulty {

struct Fault {
  std::string name;
  std::string summary;
  Kernel kernel;
};

std::vector<Fault> rope_faults();
std::vector<Fault> gemm_faults();
std::vector<Fault> attention_faults();

/// `paths` are those on which it is a fault, if not all.
template <class Op>
Fault fault(const std::string& name, std::string summary,
            const std::function<void(cpu::Call<Op>)>& body, std::vector<std::string> paths = {}) {
  Fault result{std::string(Op::name) + '-' + name, std::move(summary),
               cpu::kernel<Op>(cpu::plain_machine, body)};
  if (!paths.empty()) result.kernel.paths = std::move(paths);
  return result;
}

}  // namespace opdiff::faulty
