#include <opdiff/core/convert.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/core/convert.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double integer_shift = 0x1p52;  // adding it leaves a rounded integer in the low bits

/// A conversion as the constants that the lanes need.
struct Grid {
  explicit Grid(const Conversion& conversion)
      : format(format_of(conversion.dtype)),
        rounding(conversion.rounding),
        smallest(format.smallest_normal()),
        largest(format.largest()),
        beyond(2 * std::bit_cast<double>(std::bit_cast<std::uint64_t>(largest) >> 52 << 52)),
        epsilon(format.epsilon()),
        sign_bit(format.sign_bit()),
        largest_code(format.largest_code()) {
    const bool has_nan = format.encoding != Encoding::all_finite;
    nan_result = has_nan ? not_a_number : largest;
    infinite_result = nan_result;
    if (format.encoding == Encoding::ieee) infinite_result = infinity;
    if (conversion.overflow == Overflow::saturate) infinite_result = largest;
    overflow_result = rounding == Rounding::toward_zero ? largest : infinite_result;

    nan_code = largest_code + 1;
    if (format.encoding == Encoding::ieee) nan_code |= 1ULL << (format.mantissa_bits - 1);
  }

  [[nodiscard]] bool is_usual() const {
    return rounding == Rounding::nearest_even && format.encoding == Encoding::ieee;
  }

  Format format;
  Rounding rounding;
  double smallest, largest;
  double beyond;  ///< the first power of two above `largest`
  double epsilon;
  std::uint64_t sign_bit, largest_code, nan_code;
  double nan_result, infinite_result, overflow_result;
};

/// The rounding routine: a sum with 2^52 units of the value's binade keeps whole units only.
/// `Usual` says that it is to nearest even, in a format of IEEE's kind.
template <bool Usual, class D>
HWY_INLINE hn::Vec<D> round_lanes(D d, const Grid& grid, hn::Vec<D> x) {
  const auto magnitude = hn::Abs(x);
  const auto power =
      hn::Min(hn::Max(binade(d, x), hn::Set(d, grid.smallest)), hn::Set(d, grid.beyond));
  const auto shift = power * hn::Set(d, grid.epsilon * integer_shift);
  auto y = (magnitude + shift) - shift;
  const auto unit = power * hn::Set(d, grid.epsilon);
  if (!Usual && grid.rounding == Rounding::toward_zero) {
    y = y - hn::IfThenElseZero(y > magnitude, unit);
  } else if (!Usual && grid.rounding == Rounding::ties_away) {
    y = y + hn::IfThenElseZero((magnitude - y) * hn::Set(d, 2) == unit, unit);
  }

  y = hn::IfThenElse(y > hn::Set(d, grid.largest), hn::Set(d, grid.overflow_result), y);
  if (!Usual)
    y = hn::IfThenElse(magnitude == hn::Set(d, infinity), hn::Set(d, grid.infinite_result), y);
  if (!Usual && grid.format.encoding == Encoding::power_of_two) {
    y = hn::IfThenElse(y == hn::Zero(d), hn::Set(d, grid.smallest), y);
    y = hn::IfThenElse(x < hn::Zero(d), hn::Set(d, not_a_number), y);
  } else {
    y = hn::CopySignToAbs(y, x);
  }
  if (!Usual && grid.format.encoding == Encoding::unsigned_zero)
    y = hn::IfThenZeroElse(y == hn::Zero(d), y);
  return hn::IfThenElse(hn::IsNaN(x), hn::Set(d, grid.nan_result), y);
}

/// The code of a value that the format holds.
template <class D, class U = hn::RebindToUnsigned<D>>
HWY_INLINE hn::Vec<U> pack_lanes(D d, const Grid& grid, hn::Vec<D> y) {
  const U u;
  const auto bits = [&](hn::Vec<D> v) HWY_ATTR { return hn::BitCast(u, v); };
  const auto smallest = hn::Set(d, grid.smallest);
  const auto shift = hn::Set(d, integer_shift);
  const auto magnitude = hn::Abs(y);
  const auto power = hn::Max(binade(d, magnitude), smallest);
  const auto units = magnitude * inverse_power(d, power * hn::Set(d, grid.epsilon));

  // A normal value's leading 1 carries into the exponent field.
  auto code = hn::ShiftRightSame(bits(power) - bits(smallest), 52 - grid.format.mantissa_bits) +
              (bits(units + shift) - bits(shift));
  if (grid.format.encoding == Encoding::power_of_two) code = code - hn::Set(u, 1);
  code = hn::IfThenElse(hn::RebindMask(u, magnitude == hn::Set(d, infinity)),
                        hn::Set(u, grid.largest_code + 1), code);
  const auto negative = hn::Zero(u) - hn::ShiftRight<63>(bits(y));
  code = hn::Or(code, hn::And(negative, hn::Set(u, grid.sign_bit)));
  code = hn::IfThenElse(hn::RebindMask(u, hn::IsNaN(y)), hn::Set(u, grid.nan_code), code);
  return hn::ShiftLeftSame(code, grid.format.padding_bits);
}

template <class D, class U = hn::RebindToUnsigned<D>>
HWY_INLINE hn::Vec<D> unpack_lanes(D d, const Grid& grid, hn::Vec<U> stored) {
  const U u;
  const Format& format = grid.format;
  const int width = format.exponent_bits + format.mantissa_bits;
  const auto code = hn::ShiftRightSame(stored, format.padding_bits);
  const auto fields = hn::And(code, hn::Set(u, (1ULL << width) - 1));
  const auto smallest = hn::Set(d, grid.smallest);

  auto y = hn::BitCast(d, hn::ShiftLeftSame(fields, 52 - format.mantissa_bits) +
                              hn::Set(u, static_cast<std::uint64_t>(1023 - format.bias) << 52));
  y = hn::IfThenElse(y < smallest, y + y - smallest, y);  // a subnormal has no leading 1
  const auto special =
      hn::IfThenElse(y == hn::Set(d, grid.beyond), hn::Set(d, infinity), hn::Set(d, not_a_number));
  y = hn::IfThenElse(y > hn::Set(d, grid.largest),
                     format.encoding == Encoding::ieee ? special : hn::Set(d, not_a_number), y);
  if (format.encoding == Encoding::unsigned_zero) {
    y = hn::IfThenElse(hn::RebindMask(d, code == hn::Set(u, grid.sign_bit)),
                       hn::Set(d, not_a_number), y);
  }
  const auto sign = hn::ShiftLeftSame(hn::And(code, hn::Set(u, grid.sign_bit)), 63 - width);
  return hn::Or(y, hn::BitCast(d, sign));
}

template <class Code>
void encode_as(const Grid grid, const double* values, void* codes, std::size_t count) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    const hn::Rebind<Code, decltype(d)> narrow;
    const auto code = pack_lanes(d, grid, round_lanes<false>(d, grid, hn::LoadU(d, values + i)));
    hn::StoreU(hn::TruncateTo(narrow, code), narrow, static_cast<Code*>(codes) + i);
  });
}

template <class Code>
void decode_as(const Grid grid, const void* codes, double* values, std::size_t count) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    using D = decltype(d);
    const auto stored = hn::LoadU(hn::Rebind<Code, D>(), static_cast<const Code*>(codes) + i);
    const hn::RebindToUnsigned<D> u;
    if constexpr (sizeof(Code) == 4) {
      hn::StoreU(unpack_lanes(d, grid, hn::PromoteTo(u, stored)), d, values + i);
    } else {
      const auto wide = hn::PromoteTo(u, hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), stored));
      hn::StoreU(unpack_lanes(d, grid, wide), d, values + i);
    }
  });
}

/// Whether its codes are the top bits of floats, and the processor's own conversion will do. That
/// is so unless the caller flushes subnormals.
bool goes_by_floats(DType dtype) {
  const volatile double subnormal = 0x1p-148;
  const volatile auto narrow = static_cast<float>(subnormal);
  return (dtype == DType::bf16 || dtype == DType::fp32) && static_cast<double>(narrow) == 0x1p-148;
}

template <class Code>
void encode_floats(const Grid grid, const double* values, void* codes, std::size_t count) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    using D = decltype(d);
    const auto y = round_lanes<true>(d, grid, hn::LoadU(d, values + i));
    const auto bits =
        hn::BitCast(hn::Rebind<std::uint32_t, D>(), hn::DemoteTo(hn::Rebind<float, D>(), y));
    const hn::Rebind<Code, D> narrow;
    if constexpr (sizeof(Code) == 4) {
      hn::StoreU(bits, narrow, static_cast<Code*>(codes) + i);
    } else {
      const auto top = hn::BitCast(hn::Rebind<std::int32_t, D>(), hn::ShiftRight<16>(bits));
      hn::StoreU(hn::DemoteTo(narrow, top), narrow, static_cast<Code*>(codes) + i);
    }
  });
}

template <class Code>
void decode_floats(const void* codes, double* values, std::size_t count) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    using D = decltype(d);
    const hn::Rebind<float, D> floats;
    // The processor's own foresight ends with each page.
    if (i % 32 == 0)
      __builtin_prefetch(static_cast<const Code*>(codes) + std::min(i + 1024, count - 1));
    const auto stored = hn::LoadU(hn::Rebind<Code, D>(), static_cast<const Code*>(codes) + i);
    if constexpr (std::is_same_v<Code, float>) {
      hn::StoreU(hn::PromoteTo(d, stored), d, values + i);
    } else {
      hn::StoreU(hn::PromoteTo(d, hn::PromoteTo(floats, stored)), d, values + i);
    }
  });
}

template <bool Usual>
void round_on(const Grid grid, double* values, std::size_t count) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(round_lanes<Usual>(d, grid, hn::LoadU(d, values + i)), d, values + i);
  });
}

void round_all(const Conversion& conversion, double* values, std::size_t count) {
  const Grid grid(conversion);
  (grid.is_usual() ? round_on<true> : round_on<false>)(grid, values, count);
}

void encode_all(const Conversion& conversion, const double* values, void* codes,
                std::size_t count) {
  const Grid grid(conversion);
  auto* function = encode_as<std::uint8_t>;
  // Where Highway only emulates vectors, it turns an infinity into the largest float.
  const bool by_floats =
      HWY_TARGET < HWY_EMU128 && grid.is_usual() && goes_by_floats(conversion.dtype);
  if (grid.format.bytes == 2)
    function = by_floats ? encode_floats<std::uint16_t> : encode_as<std::uint16_t>;
  if (grid.format.bytes == 4)
    function = by_floats ? encode_floats<std::uint32_t> : encode_as<std::uint32_t>;
  function(grid, values, codes, count);
}

void decode_all(DType dtype, const void* codes, double* values, std::size_t count) {
  if (goes_by_floats(dtype)) {
    (dtype == DType::bf16 ? decode_floats<hwy::bfloat16_t> : decode_floats<float>)(codes, values,
                                                                                   count);
    return;
  }
#if HWY_TARGET <= HWY_AVX2  // elsewhere, Highway's fp16 has no infinities
  if (dtype == DType::fp16) {
    decode_floats<hwy::float16_t>(codes, values, count);
    return;
  }
#endif
  const Grid grid({dtype});
  if (grid.format.bytes == 1) decode_as<std::uint8_t>(grid, codes, values, count);
  if (grid.format.bytes == 2) decode_as<std::uint16_t>(grid, codes, values, count);
  if (grid.format.bytes == 4) decode_as<std::uint32_t>(grid, codes, values, count);
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(round_all);
HWY_EXPORT(encode_all);
HWY_EXPORT(decode_all);

void round_values(const Conversion& conversion, double* values, std::size_t count) {
  if (conversion.dtype != DType::fp64) HWY_DYNAMIC_DISPATCH(round_all)(conversion, values, count);
}

double round_value(const Conversion& conversion, double value) {
  round_values(conversion, &value, 1);
  return value;
}

void encode(const Conversion& conversion, const double* values, void* codes, std::size_t count) {
  if (conversion.dtype == DType::fp64) {
    std::memcpy(codes, values, count * sizeof(double));
  } else {
    HWY_DYNAMIC_DISPATCH(encode_all)(conversion, values, codes, count);
  }
}

void decode(DType dtype, const void* codes, double* values, std::size_t count) {
  if (dtype == DType::fp64) {
    std::memcpy(values, codes, count * sizeof(double));
  } else {
    HWY_DYNAMIC_DISPATCH(decode_all)(dtype, codes, values, count);
  }
}

}  // namespace opdiff
#endif
