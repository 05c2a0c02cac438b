#pragma once

#include <opdiff/core/stopwatch.h>
#include <opdiff/targets/timer.h>

namespace opdiff {

/// For work on the host. If a span's thread worked alone and waited for nothing, the time in which
/// other programs had its core is left out. Any other span counts whole, since a kernel's own
/// waits and threads are its own cost.
class WallClock : public Clock {
 public:
  void start() override;
  void stop() override;
  double take() override;

 private:
  struct Usage {
    long waits;
    long interruptions;
    double thread_seconds;
    double process_seconds;
  };
  static Usage usage();

  Usage before_{};
  Stopwatch stopwatch_;
  double seconds_ = 0;
};

}  // namespace opdiff
