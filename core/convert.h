#pragma once

#include <opdiff/core/format.h>

#include <cstddef>

namespace opdiff {

enum class Rounding : std::uint8_t { nearest_even, toward_zero, ties_away };

enum class Overflow : std::uint8_t {
  non_finite,  ///< infinity; failing that NaN; failing that the largest value
  saturate,    ///< the largest value, for infinities too
};

/// A rounding into a format, made once, straight from fp64.
struct Conversion {
  DType dtype;
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::non_finite;
};

/// Replaces each value by the one that the format would hold.
void round_values(const Conversion& conversion, double* values, std::size_t count);
double round_value(const Conversion& conversion, double value);

/// Rounds, and stores `count` elements of the format at `codes`.
void encode(const Conversion& conversion, const double* values, void* codes, std::size_t count);

/// Reads `count` elements of a floating-point format, exactly.
void decode(DType dtype, const void* codes, double* values, std::size_t count);

}  // namespace opdiff
