// OPDIFF_TEST for a CUDA launch. See docs/googletest.md.
#pragma once

#include <opdiff/gtest.h>
#include <opdiff/targets/own/mirror.h>

#include <cuda_runtime_api.h>

/// The views hold device pointers, and the lambda may take a `cudaStream_t`. With no GPU the tests
/// are listed, and skip.
#define OPDIFF_CUDA_TEST(suite, name, ...) \
  OPDIFF_TESTS_ON(::opdiff::gtest::OnGpu, suite, name, __VA_ARGS__)

struct __half;         // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
struct __nv_fp8_e4m3;  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)

namespace opdiff {

// clang-format off
template <> struct FormatOf<__half> : KnownFormat<DType::fp16> {};
template <> struct FormatOf<__nv_bfloat16> : KnownFormat<DType::bf16> {};
template <> struct FormatOf<__nv_fp8_e4m3> : KnownFormat<DType::e4m3fn> {};
// clang-format on

namespace gtest {

struct OnGpu {
  /// Any other error is left to fail the test.
  static std::string absence() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    const bool absent = status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
                        status == cudaErrorStubLibrary;
    return absent ? std::string("no GPU can be used: ") + cudaGetErrorString(status) : "";
  }

  static void require(cudaError_t status) {
    if (status != cudaSuccess)
      throw KernelFault(
          {Kind::crash, std::string("CUDA: ") + cudaGetErrorString(status), "", {}, {}, ""});
  }

  template <class Function>
  static Outcome run(const Function& function, const Call& call) {
    const DeviceMemory memory{[](std::size_t size) {
                                void* start = nullptr;
                                require(cudaMalloc(&start, size));
                                return std::shared_ptr<std::byte>(static_cast<std::byte*>(start),
                                                                  cudaFree);
                              },
                              [](void* to, const void* from, std::size_t size) {
                                require(cudaMemcpy(to, from, size, cudaMemcpyDefault));
                              },
                              [] {
                                require(cudaGetLastError());
                                require(cudaDeviceSynchronize());
                              }};
    cudaStream_t stream = nullptr;
    require(cudaStreamCreate(&stream));
    const std::shared_ptr<CUstream_st> owner(stream, cudaStreamDestroy);
    cudaGetLastError();  // an earlier test's is not this one's
    return on_mirror(memory, call.inputs, call.outputs,
                     [&](const Tensors& inputs, const Tensors& outputs) {
                       Call on_device = call;
                       on_device.inputs = inputs;
                       on_device.outputs = outputs;
                       return call_typed(function, on_device, stream);
                     });
  }
};

}  // namespace gtest
}  // namespace opdiff
