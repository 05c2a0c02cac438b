// opdiff's own CUDA kernels. Tensors are in the memory of `place`, and a launch is not waited for.
#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/ops/rope.h>
#include <opdiff/targets/cuda/device.h>

namespace opdiff::cuda {

/// fp32, bf16 and fp16.
Computed launch(Place place, const Rope& rope, const Path& path, const Tensors& inputs,
                const Tensors& outputs);

/// tf32, bf16, fp16, and from sm_89 e4m3fn. One warp sums each tile of c, with k in order.
Computed launch(Place place, const Gemm& gemm, const Path& path, const Tensors& inputs,
                const Tensors& outputs);

/// fp32, bf16 and fp16, in fp32 arithmetic.
Computed launch(Place place, const Attention& attention, const Path& path, const Tensors& inputs,
                const Tensors& outputs);

}  // namespace opdiff::cuda
