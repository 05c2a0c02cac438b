// Functions from the four basic operations alone: libm differs between machines, and inputs must
// not.
#pragma once

#include <cmath>
#include <numbers>

namespace opdiff {

/// exp(x), for |x| up to about 1.
template <class Number>
Number exp_series(Number x) {
  Number sum = 1;
  for (int n = 22; n > 0; --n) sum = 1.0 + x * sum / static_cast<double>(n);
  return sum;
}

inline double logarithm(double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  const double s = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int n = 41; n > 0; n -= 2) sum = 1.0 / n + s * s * sum;
  return (exponent * std::numbers::ln2) + (2 * s * sum);
}

/// The largest power of two that is not above |x|, which must not be 0.
inline double power_of_two_below(double x) { return std::ldexp(1.0, std::ilogb(x)); }

}  // namespace opdiff
