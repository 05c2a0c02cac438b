#pragma once

#include <opdiff/targets/target.h>
#include <opdiff/tolerance/tensor_core.h>

namespace opdiff::emulated {

/// The plain kernels, with their matrix products on that GPU's arithmetic.
std::vector<Kernel> kernels(Gpu gpu);

/// Its FP8 GEMM with the sums left in the tensor core, on whichever path it is judged.
std::vector<Kernel> unpromoted_kernels(Gpu gpu);

}  // namespace opdiff::emulated
