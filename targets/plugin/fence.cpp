#include <opdiff/targets/plugin/fence.h>

#include <opdiff/targets/worker/channel.h>

#include <fmt/format.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <deque>

namespace opdiff::plugin {
namespace {

/// Wider than a tile of long rows, so that an overrun cannot jump it.
constexpr Index guard_size = Index{64} << 20;

/// Usable memory between two guards. It is kept from call to call, which spares the page faults.
class Pen {
 public:
  Pen() = default;
  Pen(const Pen&) = delete;
  Pen& operator=(const Pen&) = delete;

  void reserve(Index size) {
    if (size <= size_) return;
    if (begin_ != nullptr) munmap(begin_ - guard_size, size_ + (2 * guard_size));
    size_ = ceil_div(size, 1 << 20) << 20;
    void* all = mmap(nullptr, size_ + (2 * guard_size), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    begin_ = static_cast<std::byte*>(all) + guard_size;
    if (all == MAP_FAILED || mprotect(begin_, size_, PROT_READ | PROT_WRITE) != 0)
      throw std::system_error(errno, std::generic_category(), "mmap");
  }

  [[nodiscard]] std::byte* begin() const { return begin_; }
  [[nodiscard]] std::byte* end() const { return begin_ + size_; }

  std::string name;  ///< of the tensor that is in it; empty between calls
  std::byte* first = nullptr;
  std::byte* last = nullptr;  ///< one past the tensor

 private:
  std::byte* begin_ = nullptr;
  Index size_ = 0;
};

std::deque<Pen> pens;

std::string_view access_of([[maybe_unused]] const void* context) {
#ifdef __x86_64__
  const bool writes =
      (static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2) != 0;
  return writes ? "writes" : "reads";
#else
  return "touches";
#endif
}

/// Allocates nothing. Any other fault kills the process as usual, on the return from here.
void on_fault(int /*signal*/, siginfo_t* info, void* context) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  for (const Pen& pen : pens) {
    if (pen.name.empty() || address < pen.begin() - guard_size || address >= pen.end() + guard_size)
      continue;
    const bool before = address < pen.first;
    std::array<char, 256> text{};
    fmt::format_to_n(text.data(), text.size() - 1, "{} outside {:.64}, at byte {} {}",
                     access_of(context), pen.name,
                     before ? pen.first - address : address - pen.last + 1,
                     before ? "before its start" : "past its end");
    worker::die_saying(Kind::out_of_bounds, text.data(), pen.name.c_str());
  }
  std::signal(SIGSEGV, SIG_DFL);
  raise(SIGSEGV);
}

}  // namespace

Outcome between_guard_pages(const Call& call, const DeviceCall& function) {
  static bool at_start = true;
  at_start = !at_start;
  struct sigaction action{};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  struct sigaction previous{};

  const Storages storages = storages_of(call.inputs, call.outputs);
  pens.resize(std::max(pens.size(), storages.size()));
  std::vector<std::byte*> starts(storages.size());
  for (const Tensors* side : {&call.inputs, &call.outputs}) {
    for (const auto& [name, tensor] : *side) {
      const auto slot = std::ranges::find(storages, tensor.storage) - storages.begin();
      if (starts[slot] != nullptr) continue;
      Pen& pen = pens[slot];
      pen.reserve(static_cast<Index>(tensor.storage->size()));
      const auto width = static_cast<Index>(size_of(tensor.dtype));
      const Index bytes = tensor.span() * width;
      const Index unit = std::max(call.alignment, width);
      const Index room = ceil_div(bytes, unit) * unit;
      // Both places are aligned alike, or a kernel's order of summation might differ between them.
      pen.first = at_start ? pen.begin() + (-room & (usual_alignment - 1)) : pen.end() - room;
      if (tensor.storage->is_sparse())
        pen.first = pen.begin() + (tensor.data - tensor.storage->data());
      pen.last = pen.first + bytes;
      pen.name = name;
      starts[slot] = pen.first - (tensor.data - tensor.storage->data());
    }
  }
  // As much of the guard bands as the pen has room for goes along.
  const auto for_shared_bytes = [&](const auto& copy) {
    for (std::size_t i = 0; i < storages.size(); ++i) {
      for (const auto& [offset, size] : storages[i]->extents()) {
        std::byte* from = std::max(starts[i] + offset, pens[i].begin());
        std::byte* to = std::min(starts[i] + offset + size, pens[i].end());
        copy(from, storages[i]->data() + (from - starts[i]), to - from);
      }
    }
  };
  for_shared_bytes([](void* pen, void* own, std::size_t size) { std::memcpy(pen, own, size); });
  sigaction(SIGSEGV, &action, &previous);
  Outcome outcome =
      function(moved(call.inputs, storages, starts), moved(call.outputs, storages, starts));
  sigaction(SIGSEGV, &previous, nullptr);
  for_shared_bytes([](void* pen, void* own, std::size_t size) { std::memcpy(own, pen, size); });
  for (Pen& pen : pens) pen.name.clear();
  return outcome;
}

}  // namespace opdiff::plugin
