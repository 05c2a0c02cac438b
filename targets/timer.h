// Repeats one call of a kernel, and times the kernel alone.
#pragma once

#include <opdiff/targets/own/mirror.h>

namespace opdiff {

/// Adds up the time between each `start` and its `stop`.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual void start() = 0;
  virtual void stop() = 0;
  /// The sum since it was last taken. Waits for work that is still under way.
  virtual double take() = 0;
};

/// While one of these lives, the kernel itself is at work, and a timer on this thread counts. What
/// a back end does around it, such as describing tensors to a library, is left out. Without a
/// timer it does nothing.
class Timed {
 public:
  Timed();
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

 private:
  Clock* clock_;
};

/// Bytes that no cache of the host's, or of a GPU's, can hold more than half of.
std::size_t past_host_caches();
constexpr std::size_t past_device_caches = std::size_t{256} << 20;

/// Copies of a call's tensors, one after another in one allocation, without their guard bands.
class BufferRotation {
 public:
  /// As many copies as fill `bytes`. Throws `UsageError` for a tensor with far offsets.
  BufferRotation(const Tensors& inputs, const Tensors& outputs, std::size_t bytes);

  [[nodiscard]] const std::shared_ptr<Storage>& storage() const { return storage_; }
  [[nodiscard]] Tensors inputs(Index copy) const { return shifted(inputs_, copy); }
  [[nodiscard]] Tensors outputs(Index copy) const { return shifted(outputs_, copy); }

  /// The copies for the next calls, after one for a call that is not to be counted. Cold calls get
  /// one each. Warm ones share theirs, but the next get another, since where memory lies changes
  /// how it is cached.
  std::vector<Index> next(Index calls, Cache cache);

  /// The inputs that hold results. They are put back after each call, lest they grow or vanish.
  [[nodiscard]] const std::vector<std::string>& overwritten() const { return overwritten_; }
  /// The copy that they are put back from, which no call gets.
  [[nodiscard]] Index original() const { return count_; }

 private:
  [[nodiscard]] Tensors shifted(const Tensors& tensors, Index copy) const;

  std::shared_ptr<Storage> storage_;
  Tensors inputs_;
  Tensors outputs_;
  std::vector<std::string> overwritten_;
  Index step_ = 0;
  Index count_ = 0;
  Index turn_ = 0;
};

/// For a call on host memory, by the wall clock. If it marks nothing as `Timed`, all of it counts.
Timer host_timer(const Tensors& inputs, const Tensors& outputs, const DeviceCall& call);

/// For a call on a device's memory, which gets its copies beforehand.
Timer device_timer(const DeviceMemory& memory, std::shared_ptr<Clock> clock, const Tensors& inputs,
                   const Tensors& outputs, DeviceCall call);

}  // namespace opdiff
