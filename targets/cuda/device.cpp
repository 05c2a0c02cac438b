#include <opdiff/targets/cuda/device.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>

#include <cstring>

namespace opdiff::cuda {
namespace {

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

void copy(Place place, void* to, const void* from, std::size_t size) {
  if (place == Place::host) {
    std::memcpy(to, from, size);
  } else {
    check(cudaMemcpy(to, from, size, cudaMemcpyDefault), "cudaMemcpy");
  }
}

}  // namespace

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(
      fmt::format("{}: {} ({})", call, cudaGetErrorString(status), cudaGetErrorName(status)));
}

Device open_device() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
      status == cudaErrorStubLibrary) {
    throw TargetAbsent(fmt::format("no GPU can be used with CUDA {}: {}",
                                   version_text(CUDART_VERSION), cudaGetErrorString(status)));
  }
  check(status, "cudaGetDeviceCount");
  cudaDeviceProp properties{};
  int driver = 0;
  check(cudaGetDeviceProperties(&properties, 0), "cudaGetDeviceProperties");
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  const int capability = (10 * properties.major) + properties.minor;
  const std::string name = properties.name;
  if (capability < 80)
    throw TargetAbsent(fmt::format("{} is sm_{}; sm_80 or later is needed", name, capability));
  return {capability,
          {{"device", name},
           {"capability", fmt::to_string(capability)},
           {"multiprocessors", fmt::to_string(properties.multiProcessorCount)},
           {"driver_cuda", version_text(driver)},
           {"cuda", version_text(CUDART_VERSION)}}};
}

std::shared_ptr<std::byte> allocate(Place place, std::size_t size) {
  if (place == Place::host) {
    const auto storage = std::make_shared<Storage>(size);
    return {storage, storage->data()};
  }
  void* memory = nullptr;
  check(cudaMalloc(&memory, size), "cudaMalloc");
  // A destructor cannot throw. What makes cudaFree fail also fails the next checked call.
  return {static_cast<std::byte*>(memory), cudaFree};
}

Outcome on_copies(Place place, const Tensors& inputs, const Tensors& outputs,
                  const DeviceCall& call) {
  const auto wait = [=] {
    if (place == Place::device) check(cudaDeviceSynchronize(), "the kernel");
  };
  return on_mirror({std::bind_front(allocate, place), std::bind_front(copy, place), wait}, inputs,
                   outputs, call);
}

}  // namespace opdiff::cuda
