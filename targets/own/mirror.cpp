#include <opdiff/targets/own/mirror.h>

namespace opdiff {

Outcome on_mirror(const DeviceMemory& memory, const Tensors& inputs, const Tensors& outputs,
                  const DeviceCall& call) {
  const Storages storages = storages_of(inputs, outputs);
  std::vector<std::shared_ptr<std::byte>> copies;
  std::vector<std::byte*> starts;
  for (const auto& storage : storages) {
    try {
      starts.push_back(copies.emplace_back(memory.allocate(storage->size())).get());
    } catch (const std::exception&) {
      if (!storage->is_sparse()) throw;
      return Unsupported{"the device has no room for offsets past 2^31"};
    }
    for (const auto& [offset, size] : storage->extents())
      memory.copy(starts.back() + offset, storage->data() + offset, size);
  }
  memory.wait();  // a stream of the kernel's own need not wait for the copies
  Outcome outcome = call(moved(inputs, storages, starts), moved(outputs, storages, starts));
  memory.wait();
  for (std::size_t i = 0; i < storages.size(); ++i) {
    for (const auto& [offset, size] : storages[i]->extents())
      memory.copy(storages[i]->data() + offset, starts[i] + offset, size);
  }
  return outcome;
}

}  // namespace opdiff
