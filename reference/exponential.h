#pragma once

#include <cstddef>

namespace opdiff {

/// No format but fp64 holds a result beyond e to plus or minus this, and subnormal ones are slow.
constexpr double largest_exponent = 300;

/// Replaces each x by exp(x - shift), to an ulp, and gives their sum. An exponent above the largest
/// is cut to it, and one below its negative gives `least`. A NaN stays.
double exponentiate(double* values, std::size_t count, double shift, double least);

}  // namespace opdiff
