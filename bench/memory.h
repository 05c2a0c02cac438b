#pragma once

#include <benchmark/benchmark.h>
#include <malloc.h>

#include <fstream>
#include <string>

namespace opdiff {

/// Gives a benchmark the counter `extra_bytes`: how far resident memory rose while this existed.
class PeakMemory {
 public:
  explicit PeakMemory(benchmark::State& state) : state_(state) {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << 5;  // resets the peak
    before_ = peak();
  }
  PeakMemory(const PeakMemory&) = delete;
  PeakMemory& operator=(const PeakMemory&) = delete;
  ~PeakMemory() { state_.counters["extra_bytes"] = peak() - before_; }

 private:
  static double peak() {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != "VmHWM:";) {
    }
    double kibibytes = 0;
    status >> kibibytes;
    return 1024 * kibibytes;
  }

  benchmark::State& state_;
  double before_;
};

}  // namespace opdiff
