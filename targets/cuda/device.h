#pragma once

#include <opdiff/targets/timer.h>

#include <cuda_runtime_api.h>

#include <memory>

namespace opdiff::cuda {

/// Throws `std::runtime_error`, naming the call, unless it succeeded.
void check(cudaError_t status, const char* call);

struct Device {
  int capability;  ///< 90 for 9.0
  Settings identity;
};

/// The first visible GPU. Throws `TargetAbsent`, saying why, if there is none or it is too old.
Device open_device();

/// Where a kernel runs. On the host, "device" memory is a second copy in host memory.
enum class Place : std::uint8_t { device, host };

/// Memory of that place, aligned to 256 bytes.
std::shared_ptr<std::byte> allocate(Place place, std::size_t size);

/// `on_mirror`, in the memory of that place.
Outcome on_copies(Place place, const Tensors& inputs, const Tensors& outputs,
                  const DeviceCall& call);

/// Times what the call marks as `Timed`: on a device, between CUDA events on the default stream.
Timer timer_on(Place place, const Tensors& inputs, const Tensors& outputs, const DeviceCall& call);

}  // namespace opdiff::cuda
