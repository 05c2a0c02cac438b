// What clang-tidy needs to read a CUDA launch without CUDA's device headers.
#pragma once

#include <cuda_runtime_api.h>
#include <device_launch_parameters.h>

extern "C" {
__attribute__((device)) float powf(float, float);
__attribute__((device)) void sincosf(float, float*, float*);
unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void* = nullptr);
}
