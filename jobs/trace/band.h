// The error that rounding explains at each tensor of a step, from what came before it.
#pragma once

#include <opdiff/jobs/trace/measure.h>

#include <map>
#include <set>

namespace opdiff::trace {

/// Each test of a tensor.
enum class Test : std::uint8_t { typical, quartile, gain, row, channel, non_finite, integers };

/// A tensor's error against the band.
struct Standing {
  double inherited = 0;     ///< the noise that it was held to
  double ceiling = 0;       ///< the top of the band, for its typical error
  double share = 0;         ///< of its limit, in the test that comes nearest; above 1 is beyond
  double median_share = 0;  ///< in the test of the median row alone
  Test test = Test::typical;
  Index row = 0;  ///< that stands out most
  /// For pooling over steps: the first three tests as multiples of the noise, before the limit that
  /// the number of rows sets.
  double growth = 0;
  double distinct_rows = 0;
};

double growth_limit(double distinct_rows);

/// The least noise of that format.
double floor_of(DType precision);

class Band {
 public:
  /// `noise_precision` is that of the noise run, if any.
  Band(DType precision, DType noise_precision);

  /// Judges the next tensor, and then takes its error as inherited by the rest. `noise` may be
  /// null.
  Standing next(const std::string& name, Index width, const Distance& error, const Distance* noise);

 private:
  /// The most error so far.
  struct Past {
    double typical = 0;
    double channel = 0;
    std::map<std::size_t, std::vector<float>> rows;  ///< by their number

    void add(const Distance& distance);
    [[nodiscard]] double of_row(std::size_t row, std::size_t count) const;
  };

  /// How much more than usual the error may have grown since the last tensor.
  double leeway(const std::string& name, Index width);

  double floor_;
  double tail_floor_;
  double spare_;
  double over_noise_;
  double noise_scale_;
  Past own_;
  Past noise_;
  std::set<std::string> kinds_;
  std::map<Index, Index> widths_;
  Index layer_ = -1;
  Index seen_ = 0;
};

}  // namespace opdiff::trace
