#include <opdiff/targets/own/mirror.h>

namespace opdiff {

Outcome on_mirror(const DeviceMemory& memory, const Tensors& inputs, const Tensors& outputs,
                  const DeviceCall& call) {
  const Storages storages = storages_of(inputs, outputs);
  std::vector<std::shared_ptr<std::byte>> copies;
  std::vector<std::byte*> starts;
  for (const auto& storage : storages) {
    starts.push_back(copies.emplace_back(memory.allocate(storage->size())).get());
    memory.copy(starts.back(), storage->data(), storage->size());
  }
  memory.wait();  // a stream of the kernel's own need not wait for the copies
  Outcome outcome = call(moved(inputs, storages, starts), moved(outputs, storages, starts));
  memory.wait();
  for (std::size_t i = 0; i < storages.size(); ++i)
    memory.copy(storages[i]->data(), starts[i], storages[i]->size());
  return outcome;
}

}  // namespace opdiff
