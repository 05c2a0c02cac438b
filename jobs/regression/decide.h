// From samples to a verdict on speed. Nothing here measures.
#pragma once

#include <opdiff/core/tensor.h>

#include <limits>
#include <optional>
#include <span>
#include <string>

namespace opdiff::regression {

enum class Speed : std::uint8_t { faster, same, slower, ambiguous };

std::string_view name_of(Speed speed);

struct Rules {
  /// A change up to this share is no change. Two builds of one source can differ by a few percent,
  /// through where their code and data lie.
  double margin = 0.05;
  /// What a machine may drift between two moments, beyond all that is seen to. Unless it is given,
  /// it follows from the spread of the repetitions.
  std::optional<double> drift;
  /// The chance that any interval of a run misses its true ratio.
  double risk = 0.01;
  bool trusts_other_machines = false;

  /// For one of so many comparisons, which share the risk.
  [[nodiscard]] Rules shared_by(std::size_t comparisons) const;
};

/// The new time over the old one, and an interval around it.
struct Ratio {
  double value = 1;
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
};

struct Comparison {
  Speed speed = Speed::ambiguous;
  Ratio ratio;
  std::string doubt;  ///< why it is ambiguous
};

/// Of rounds that each timed both builds. The interval is for the median of their ratios. It
/// assumes no distribution, and holds however often it is looked at while rounds are added.
Comparison compare_rounds(std::span<const double> ratios, const Rules& rules);

/// The rounds below which that interval has no ends.
Index least_rounds(const Rules& rules);

/// Repeated times, on a logarithmic scale.
struct Summary {
  double centre = 0;
  double spread = 0;  ///< of one repetition
  double error = 0;   ///< of the centre
  Index freedom = 0;  ///< 0 for a single repetition
  /// Of the gauge that was most disturbed meanwhile: its usual time over its best.
  double disturbance = 1;
  double tail = 1;  ///< the mean of all repetitions, over the centre
  double load = 0;  ///< the machine's load average for each core, where a file gives it
};

/// Yuen's trimmed mean, so that a few interrupted repetitions count for nothing.
Summary summarise(std::span<const double> seconds);
Summary summarise(double mean, double deviation, Index repetitions);

/// The one gauge in another program's file. The benchmark's own waiting and threads move it too.
constexpr std::string_view stretch_gauge = "real_time over cpu_time";

/// The most that `Rules::drift` is taken to be.
constexpr double widest_drift = 0.10;

/// How something that should not have changed did: its new time over its old one.
struct Movement {
  std::string name;
  double ratio = 1;
};

/// Of times that were taken at two moments. The interval is Welch's, widened by the drift.
Comparison compare_moments(const Summary& before, const Summary& after,
                           std::span<const Movement> gauges, const Rules& rules);

/// The value that Student's t passes, in either direction, with that chance.
double student_limit(Index freedom, double chance);

}  // namespace opdiff::regression
