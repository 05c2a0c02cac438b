#include <opdiff/targets/timer.h>

#include <opdiff/core/float_mode.h>
#include <opdiff/core/lists.h>
#include <opdiff/targets/wall_clock.h>

#include <fmt/format.h>
#include <sched.h>

#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <utility>

namespace opdiff {
namespace {

constexpr Index alignment = 256;

/// Null while it runs, so that marks may nest.
thread_local Clock* idle_clock = nullptr;

class Listening {
 public:
  explicit Listening(Clock& clock) : before_(std::exchange(idle_clock, &clock)) {}
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
  ~Listening() { idle_clock = before_; }

 private:
  Clock* before_;
};

Index bytes_spanned(const Tensor& tensor) {
  return tensor.span() * static_cast<Index>(size_of(tensor.dtype));
}

struct Repeater {
  double operator()(Index calls, Cache cache) {
    const FloatMode mode(FloatMode::callers);
    const Listening listening(*clock);
    const std::vector<Index> copies = rotation.next(calls, cache);
    call_on(copies[0]);
    clock->take();
    for (const Index copy : std::span(copies).subspan(1)) call_on(copy);
    return clock->take();
  }

  void call_on(Index copy) const {
    const Tensors inputs = placed(rotation.inputs(copy));
    const Outcome outcome = call(inputs, placed(rotation.outputs(copy)));
    if (const auto* declined = std::get_if<Unsupported>(&outcome))
      throw UsageError("it declines to be timed: " + declined->reason);
    for (const std::string& name : rotation.overwritten()) {
      const Tensor original = placed(rotation.inputs(rotation.original()))[name];
      copy_bytes(inputs[name].data, original.data, bytes_spanned(original));
    }
  }

  [[nodiscard]] Tensors placed(const Tensors& tensors) const {
    return on_device ? moved(tensors, {rotation.storage()}, {on_device.get()}) : tensors;
  }

  BufferRotation rotation;
  std::shared_ptr<Clock> clock;
  DeviceCall call;
  decltype(DeviceMemory::copy) copy_bytes;
  std::shared_ptr<std::byte> on_device;  ///< null on the host
};

}  // namespace

Timed::Timed() : clock_(idle_clock) {
  if (clock_ != nullptr) clock_->start();
  idle_clock = nullptr;
}

Timed::~Timed() {
  if (clock_ != nullptr) clock_->stop();
  idle_clock = clock_;
}

// In a virtual machine, sysconf gives the caches of the whole host.
std::size_t past_host_caches() {
  static const std::size_t bytes = [] {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    std::set<std::string> seen;
    std::size_t total = 0;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (!CPU_ISSET(core, &allowed)) continue;
      const std::string cache = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index3/", core);
      std::string sharers;
      std::size_t kibibytes = 0;
      std::ifstream(cache + "shared_cpu_list") >> sharers;
      std::ifstream(cache + "size") >> kibibytes;
      if (seen.insert(sharers).second) total += kibibytes << 10;
    }
    return 2 * std::max<std::size_t>(total, 32 << 20);
  }();
  return bytes;
}

BufferRotation::BufferRotation(const Tensors& inputs, const Tensors& outputs, std::size_t bytes) {
  // An output that lies in an input shares its place.
  std::map<const std::byte*, Index> offsets;
  for (const Tensors* side : {&inputs, &outputs}) {
    for (const auto& [name, tensor] : *side) {
      if (tensor.storage && tensor.storage->is_sparse())
        throw UsageError("a case with far offsets cannot be timed");
      const auto lead =
          static_cast<Index>(reinterpret_cast<std::uintptr_t>(tensor.data) % alignment);
      if (offsets.emplace(tensor.data, step_ + lead).second)
        step_ += ceil_div(lead + bytes_spanned(tensor), alignment) * alignment;
    }
  }
  for (const auto& [name, tensor] : inputs) {
    if (contains(outputs, tensor.data, [](const NamedTensor& each) { return each.tensor.data; }))
      overwritten_.push_back(name);
  }
  count_ = ceil_div(static_cast<Index>(bytes), step_);
  const Index copies = count_ + static_cast<Index>(!overwritten_.empty());
  // Room at both ends for a kernel that reads a little too far, and ignores what it finds.
  constexpr Index band = 1 << 18;
  storage_ = std::make_shared<Storage>((copies * step_) + (2 * band));
  std::byte* first = storage_->data() + band;
  std::memset(storage_->data(), 0, band + step_);
  std::memset(first + (copies * step_), 0, band);
  for (const auto& [from, to] : {std::pair(&inputs, &inputs_), std::pair(&outputs, &outputs_)}) {
    for (const auto& [name, tensor] : *from) {
      std::byte* place = first + offsets[tensor.data];
      std::memcpy(place, tensor.data, bytes_spanned(tensor));
      to->assign(name, {place, tensor.dtype, tensor.shape, tensor.strides, storage_});
    }
  }
  for (Index copy = 1; copy < copies; ++copy) std::memcpy(first + (copy * step_), first, step_);
}

std::vector<Index> BufferRotation::next(Index calls, Cache cache) {
  std::vector<Index> copies(calls + 1, turn_++ % count_);
  for (Index i = 1; i <= calls && cache == Cache::cold; ++i) copies[i] = turn_++ % count_;
  return copies;
}

Tensors BufferRotation::shifted(const Tensors& tensors, Index copy) const {
  Tensors result;
  for (auto [name, tensor] : tensors) {
    tensor.data += copy * step_;
    result.assign(name, tensor);
  }
  return result;
}

Timer host_timer(const Tensors& inputs, const Tensors& outputs, const DeviceCall& call) {
  Repeater repeater{BufferRotation(inputs, outputs, past_host_caches()),
                    std::make_shared<WallClock>(), call, std::memcpy};
  if (repeater(1, Cache::cold) == 0) {
    repeater.call = [call](const Tensors& in, const Tensors& out) {
      const Timed timed;
      return call(in, out);
    };
  }
  return repeater;
}

Timer device_timer(const DeviceMemory& memory, std::shared_ptr<Clock> clock, const Tensors& inputs,
                   const Tensors& outputs, DeviceCall call) {
  const BufferRotation rotation(inputs, outputs, past_device_caches);
  const Storage& storage = *rotation.storage();
  const std::shared_ptr<std::byte> on_device = memory.allocate(storage.size());
  memory.copy(on_device.get(), storage.data(), storage.size());
  memory.wait();
  return Repeater{rotation, std::move(clock), std::move(call), memory.copy, on_device};
}

}  // namespace opdiff
