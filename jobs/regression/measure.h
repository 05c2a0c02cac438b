// Times a kernel in rounds, alone or in turn with another.
#pragma once

#include <opdiff/jobs/regression/results.h>
#include <opdiff/jobs/regression/runner.h>

namespace opdiff::regression {

/// Whether the machine is timed too, for a comparison with another moment.
enum class Gauges : std::uint8_t { off, on };

class Rounds {
 public:
  /// Warms the kernels up.
  Rounds(const std::vector<Timer>& kernels, Cache cache, Gauges gauges);

  /// Adds rounds for that long, and until there are `least` in all.
  void extend(double seconds, Index least);

  /// Fills in the times of one of the kernels: its median in each round.
  void describe(std::size_t kernel, Series& series) const;
  /// The first kernel's time over the second's, in each round.
  [[nodiscard]] std::vector<double> ratios() const;

 private:
  std::vector<Entrant> entrants_;  ///< the kernels, then any gauges
  std::vector<std::vector<double>> seconds_;
  std::vector<double> best_;  ///< the shortest sample of each
  std::size_t kernels_;
  Cache cache_;
  int samples_;  ///< of each entrant in a round
};

}  // namespace opdiff::regression
