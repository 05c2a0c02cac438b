// Runs one per-thread body over a launch grid, on the GPU or on the CPU.
#pragma once

#include <opdiff/core/threads.h>
#include <opdiff/targets/cuda/device.h>

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#define OPDIFF_SHARED __host__ __device__ __forceinline__

namespace opdiff::cuda {

constexpr int block_threads = 128;

template <class Body>
__global__ void grid_kernel(const Body body) {
  body((Index{blockIdx.x} * block_threads) + threadIdx.x);
}

template <class Body>
void launch_on_device(Index threads, Body body) {
  const Index blocks = ceil_div(threads, block_threads);
  if (blocks > 0x7fffffff) throw std::runtime_error("the grid has more than 2^31 blocks");
  void* argument = &body;
  check(
      cudaLaunchKernel(grid_kernel<Body>, static_cast<unsigned>(blocks), block_threads, &argument),
      "cudaLaunchKernel");
}

/// Calls `body(thread)` for whole blocks, so for some threads past `threads` too, in either place.
template <class Body>
void launch_grid(Place place, Index threads, const Body& body) {
  const Timed timed;
  if (place == Place::device) {
    launch_on_device(threads, body);
    return;
  }
  parallel_for(ceil_div(threads, block_threads), [&](Index block) {
    for (int thread = 0; thread < block_threads; ++thread) body((block * block_threads) + thread);
  });
}

}  // namespace opdiff::cuda
