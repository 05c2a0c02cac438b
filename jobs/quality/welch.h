// The difference of two means whose spreads may differ.
#pragma once

#include <optional>
#include <vector>

namespace opdiff::quality {

struct Sample {
  double count = 0;
  double mean = 0;
  double deviation = 0;  ///< exactly 0 if all values are the same, or there is one
};

Sample sample_of(const std::vector<double>& values);

/// Half the width of Welch's interval. It misses the true difference with the chance `risk`. Each
/// sample needs two values.
double half_width(const Sample& a, const Sample& b, double risk);

/// About how many values on each side would narrow it to `width`. Empty beyond a thousand.
std::optional<int> repeats_for(Sample a, Sample b, double risk, double width);

}  // namespace opdiff::quality
