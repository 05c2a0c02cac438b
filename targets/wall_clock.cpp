#include <opdiff/targets/wall_clock.h>

#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <utility>

namespace opdiff {
namespace {

double seconds_of(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + (1e-9 * static_cast<double>(time.tv_nsec));
}

}  // namespace

WallClock::Usage WallClock::usage() {
  const double process = seconds_of(CLOCK_PROCESS_CPUTIME_ID);
  const double thread = seconds_of(CLOCK_THREAD_CPUTIME_ID);
  rusage counts{};
  getrusage(RUSAGE_THREAD, &counts);
  return {counts.ru_nvcsw, counts.ru_nivcsw, thread, process};
}

void WallClock::start() {
  before_ = usage();
  stopwatch_ = {};
}

void WallClock::stop() {
  const double elapsed = stopwatch_.seconds();
  const Usage now = usage();
  const double own = now.thread_seconds - before_.thread_seconds;
  const double all = now.process_seconds - before_.process_seconds;
  const bool was_alone = now.waits == before_.waits && all < 1.02 * own;
  const bool was_interrupted = now.interruptions > before_.interruptions;
  seconds_ += was_alone && was_interrupted ? std::min(own, elapsed) : elapsed;
}

double WallClock::take() { return std::exchange(seconds_, 0); }

}  // namespace opdiff
