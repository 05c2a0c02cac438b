// The loss that a user accepts. Each function throws `UsageError`.
#pragma once

#include <opdiff/jobs/quality/comparison.h>

namespace opdiff::quality {

struct Allowance {
  enum class Unit : std::uint8_t { own, share, points };

  std::string pattern;
  double amount;
  Unit unit;
};

/// From "[METRIC=]AMOUNT".
Allowance parse_allowance(const std::string& text);

/// The last that names the metric, or else the last for all metrics, or null.
const Allowance* allowance_for(const std::string& name, const std::vector<Allowance>& allowances);

/// In the scores' own units.
double amount_for(const Allowance& allowance, const Comparison& comparison);

}  // namespace opdiff::quality
