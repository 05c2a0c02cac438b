#pragma once

#include <cstddef>

namespace opdiff {

/// No format but fp64 holds a result beyond e to plus or minus this, and subnormal ones are slow.
constexpr double largest_exponent = 300;

/// Writes exp(x - shift) for each x, to an ulp, and gives their sum. `results` may be `values`. An
/// exponent above the largest is cut to it, and one below its negative gives `least`. A NaN stays.
double exponentiate(const double* values, double* results, std::size_t count, double shift,
                    double least);

}  // namespace opdiff
