#include <opdiff/core/threads.h>

#include <opdiff/core/float_mode.h>

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <future>
#include <optional>

namespace opdiff {
namespace {

/// Calls `take(first, end)` on pieces that make up [0, count).
template <class Take>
void spread(Index count, const Take& take) {
#ifdef OPDIFF_PLAIN_THREADS
  // For ThreadSanitizer, which cannot see how oneTBB orders its work. Neighbours always land on
  // different threads, with nothing to order them, so a race shows however they are scheduled.
  const Index threads = std::min<Index>(thread_count(), count);
  const auto share = [&](Index thread) {
    for (Index i = thread; i < count; i += threads) take(i, i + 1);
  };
  std::vector<std::future<void>> others;
  for (Index thread = 1; thread < threads; ++thread)
    others.push_back(std::async(std::launch::async, share, thread));
  share(0);
  for (std::future<void>& other : others) other.get();
#else
  tbb::parallel_for(tbb::blocked_range<Index>(0, count),
                    [&](const auto& some) { take(some.begin(), some.end()); });
#endif
}

}  // namespace

void limit_threads(int count) {
  static std::optional<tbb::global_control> control;
  control.reset();
  if (count > 0) control.emplace(tbb::global_control::max_allowed_parallelism, count);
}

int thread_count() {
  return static_cast<int>(
      tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism));
}

void parallel_for(Index count, const std::function<void(Index)>& body) {
  if (count == 1) {
    body(0);  // a small case never pays for starting the workers
  } else {
    // A kernel may share these threads. oneTBB hands the mode that it first sees to all later work,
    // so it is shown the caller's; and a thread may be in any mode by the time it gets here.
    const FloatMode shown(FloatMode::callers);
    spread(std::max<Index>(count, 0), [&](Index first, Index end) {
      const FloatMode mode;
      for (Index i = first; i < end; ++i) body(i);
    });
  }
}

void parallel_ranges(Index size, Index piece, const std::function<void(Index, Index)>& body) {
  parallel_for(ceil_div(size, piece),
               [&](Index i) { body(i * piece, std::min(piece, size - (i * piece))); });
}

}  // namespace opdiff
