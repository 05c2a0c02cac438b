#include <opdiff/targets/cuda/device.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>

#include <cstring>
#include <utility>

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

DeviceMemory memory_of(Place place) {
  const auto wait = [=] {
    if (place == Place::device) check(cudaDeviceSynchronize(), "the kernel");
  };
  return {std::bind_front(allocate, place), std::bind_front(copy, place), wait};
}

/// Nothing waits until the sum is taken, so that launches can run ahead of the GPU.
class EventClock : public Clock {
 public:
  void start() override {
    while (events_.size() < used_ + 2) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreate(&event), "cudaEventCreate");
      events_.emplace_back(event, cudaEventDestroy);
    }
    record();
  }

  void stop() override { record(); }

  double take() override {
    check(std::exchange(status_, cudaSuccess), "cudaEventRecord");
    check(cudaDeviceSynchronize(), "the kernel");
    double seconds = 0;
    for (; used_ > 0; used_ -= 2) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[used_ - 2].get(), events_[used_ - 1].get()),
            "cudaEventElapsedTime");
      seconds += 1e-3 * milliseconds;
    }
    return seconds;
  }

 private:
  /// `stop` is called by a destructor, so an error waits for `take`.
  void record() {
    const cudaError_t status = cudaEventRecord(events_[used_++].get());
    if (status_ == cudaSuccess) status_ = status;
  }

  std::vector<std::shared_ptr<CUevent_st>> events_;
  std::size_t used_ = 0;
  cudaError_t status_ = cudaSuccess;
};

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
  return on_mirror(memory_of(place), inputs, outputs, call);
}

Timer timer_on(Place place, const Tensors& inputs, const Tensors& outputs, const DeviceCall& call) {
  if (place == Place::host) return host_timer(inputs, outputs, call);
  return device_timer(memory_of(place), std::make_shared<EventClock>(), inputs, outputs, call);
}

}  // namespace opdiff::cuda
