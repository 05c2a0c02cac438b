#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace opdiff {

enum class DType : std::uint8_t {
  fp64,
  fp32,
  tf32,
  bf16,
  fp16,
  e4m3fn,
  e5m2,
  e4m3fnuz,
  e5m2fnuz,
  e2m1,
  e8m0,
  int32,
  int64,
  uint8,  ///< also two e2m1 codes, the first in the low half
};

/// How a format spends its special codes.
enum class Encoding : std::uint8_t {
  ieee,           ///< the top exponent holds the infinities and the NaNs
  top_code_nan,   ///< no infinity; all ones is NaN
  unsigned_zero,  ///< no infinity; the code of -0 is NaN
  all_finite,     ///< every code is a number
  power_of_two,   ///< no sign, zero or subnormal; all ones is NaN
};

/// A binary floating-point format. All that opdiff does with a format follows from these fields.
struct Format {
  std::string_view name;
  DType dtype;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Encoding encoding;
  int bytes;             ///< of one stored element
  int padding_bits = 0;  ///< zeros stored below the mantissa

  [[nodiscard]] std::uint64_t sign_bit() const;      ///< before padding; 0 if unsigned
  [[nodiscard]] std::uint64_t largest_code() const;  ///< of the largest finite value
  [[nodiscard]] double largest() const;
  [[nodiscard]] double smallest_normal() const;
  [[nodiscard]] double epsilon() const;  ///< the gap between 1 and the next value
};

const std::vector<Format>& all_formats();

/// Throws `UsageError` for an integer type.
const Format& format_of(DType dtype);

bool is_integer(DType dtype);
std::string_view name_of(DType dtype);
/// Throws `UsageError` with the valid names.
DType find_dtype(std::string_view name);
std::size_t size_of(DType dtype);

}  // namespace opdiff
