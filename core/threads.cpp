#include <opdiff/core/threads.h>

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
    tbb::parallel_for(Index{0}, count, body);
  }
}

void parallel_ranges(Index size, Index piece, const std::function<void(Index, Index)>& body) {
  parallel_for(ceil_div(size, piece),
               [&](Index i) { body(i * piece, std::min(piece, size - (i * piece))); });
}

}  // namespace opdiff
