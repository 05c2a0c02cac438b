#include <opdiff/core/threads.h>

#include <opdiff/core/float_mode.h>

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <optional>

namespace opdiff {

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
    tbb::parallel_for(tbb::blocked_range<Index>(0, std::max<Index>(count, 0)),
                      [&](const auto& some) {
                        const FloatMode mode;
                        for (Index i = some.begin(); i < some.end(); ++i) body(i);
                      });
  }
}

void parallel_ranges(Index size, Index piece, const std::function<void(Index, Index)>& body) {
  parallel_for(ceil_div(size, piece),
               [&](Index i) { body(i * piece, std::min(piece, size - (i * piece))); });
}

}  // namespace opdiff
