// A GEMM that misbehaves in a way chosen by m.
#include <opdiff/core/errors.h>
#include <opdiff/core/values.h>
#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/targets/module.h>

#include <unistd.h>

#include <csignal>
#include <cstdlib>

void opdiff_add_kernels(std::string_view target, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff;
  if (target == "testing:absent") throw TargetAbsent("no such hardware here");
  if (target == "testing:broken") raise(SIGKILL);
  Kernel kernel = cpu::matrix_kernels(cpu::plain_machine)[1];
  kernel.identity = {{"libraries", std::getenv("LD_LIBRARY_PATH")}};
  kernel.claims = [claims = kernel.claims](const Path& path) {
    Sweep sweep = claims(path);
    sweep.push_back({"k", {}, 4});
    return sweep;
  };
  kernel.run = [sound = kernel.run](const Case& c, const Tensors& inputs,
                                    const Tensors& outputs) -> Outcome {
    static bool context_lost = false;  // as after a fault on a GPU
    const Index m = read<Gemm>(c).m;
    if (m == 101) raise(SIGKILL);
    if (m == 102) _exit(7);
    if (m == 103) pause();
    if (m == 104) context_lost = true;
    if (context_lost) throw std::runtime_error("an illegal memory access was encountered");
    if (m == 105) return Unsupported{"105 rows are too many"};
    sound(c, inputs, outputs);
    const double zero = 0;
    if (m == 106) write_values(&zero, outputs["c"][0].slice(0, -1, 1));
    if (m == 107) write_values(&zero, inputs["a"][0][0]);
    return Computed{{{"process", std::to_string(getpid())}}};
  };
  kernels.push_back(kernel);
}
