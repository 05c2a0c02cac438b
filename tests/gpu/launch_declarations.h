// What clang-tidy needs to read a CUDA launch without CUDA's device headers.
#pragma once

#include <stdlib.h>

#define __CUDACC__
#include <cuda_runtime_api.h>
#include <opdiff/core/view.h>
#undef __CUDACC__

extern const __device__ uint3 threadIdx, blockIdx, blockDim;
extern "C" {
__device__ float powf(float, float);
__device__ void sincosf(float, float*, float*);
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void* = nullptr);
}

#pragma clang force_cuda_host_device begin
#include <cuda_bf16.h>
#pragma clang force_cuda_host_device end
