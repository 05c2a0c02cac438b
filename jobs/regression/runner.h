// Google Benchmark, which is in a module so that no other command loads it.
#pragma once

#include <opdiff/targets/target.h>

namespace opdiff::regression {

struct Entrant {
  Timer timer;
  Index calls = 1;  ///< in each sample
};

struct Runner {
  /// So many samples of each entrant, all in a random order, as the seconds of one call.
  std::vector<std::vector<double>> (*round)(const std::vector<Entrant>&, int samples, Cache);
  /// Its JSON for no benchmarks, which describes the machine.
  std::string (*empty_report)();
};

/// Throws `TargetAbsent` if opdiff was built without it.
const Runner& runner();

}  // namespace opdiff::regression

extern "C" __attribute__((visibility("default"))) const opdiff::regression::Runner* opdiff_runner();
