// A CUDA launch under GoogleTest. The views hold device pointers.
#include <opdiff/gtest_cuda.h>

#include <cuda_bf16.h>

namespace {

using opdiff::View;
using Bf16 = __nv_bfloat16;

/// The kernel under test: a block for each token, and a thread for each pair.
__global__ void rotate(View<const Bf16> x, View<const std::int64_t> positions, View<Bf16> y,
                       float base) {
  const int token = blockIdx.x;
  const int i = threadIdx.x;
  const int half = blockDim.x;
  float sin = 0;
  float cos = 0;
  sincosf(positions(token) * powf(base, -static_cast<float>(i) / half), &sin, &cos);
  for (int head = 0; head < x.shape[1]; ++head) {
    const float u = x(token, head, i);
    const float v = x(token, head, i + half);
    y(token, head, i) = u * cos - v * sin;
    y(token, head, i + half) = u * sin + v * cos;
  }
}

OPDIFF_CUDA_TEST(Rotate, Rope,
                 "rope path=bf16 pairing=half dim=64,128 base=10000,500000 strided=true",
                 [](View<const Bf16> x, View<const std::int64_t> positions, View<Bf16> y,
                    const opdiff::Call& call, cudaStream_t stream) {
                   rotate<<<x.shape[0], x.shape[2] / 2, 0, stream>>>(x, positions, y,
                                                                     call.number("base"));
                 });

}  // namespace
