#pragma once

#include <opdiff/targets/target.h>

#include <memory>

namespace opdiff {

/// The memory of a device.
struct DeviceMemory {
  std::function<std::shared_ptr<std::byte>(std::size_t size)> allocate;    ///< aligned to 256 bytes
  std::function<void(void* to, const void* from, std::size_t size)> copy;  ///< in either direction
  std::function<void()> wait;  ///< until all work is done; throws if some has failed
};

using DeviceCall = std::function<Outcome(const Tensors& inputs, const Tensors& outputs)>;

/// Copies all that the tensors lie in to the device, guard bands and poison included, makes the
/// call on those copies, waits, and copies everything back, inputs too. The guards then apply
/// unchanged.
Outcome on_mirror(const DeviceMemory& memory, const Tensors& inputs, const Tensors& outputs,
                  const DeviceCall& call);

}  // namespace opdiff
