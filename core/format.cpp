#include <opdiff/core/format.h>

#include <opdiff/core/errors.h>

#include <bit>
#include <string>

namespace opdiff {
namespace {

double two_to(int exponent) { return std::bit_cast<double>((std::int64_t{1023} + exponent) << 52); }

}  // namespace

const std::vector<Format>& all_formats() {
  // In the order of DType.
  static const std::vector<Format> formats = {
      {"fp64", DType::fp64, 11, 52, 1023, Encoding::ieee, 8},
      {"fp32", DType::fp32, 8, 23, 127, Encoding::ieee, 4},
      {"tf32", DType::tf32, 8, 10, 127, Encoding::ieee, 4, 13},
      {"bf16", DType::bf16, 8, 7, 127, Encoding::ieee, 2},
      {"fp16", DType::fp16, 5, 10, 15, Encoding::ieee, 2},
      {"e4m3fn", DType::e4m3fn, 4, 3, 7, Encoding::top_code_nan, 1},
      {"e5m2", DType::e5m2, 5, 2, 15, Encoding::ieee, 1},
      {"e4m3fnuz", DType::e4m3fnuz, 4, 3, 8, Encoding::unsigned_zero, 1},
      {"e5m2fnuz", DType::e5m2fnuz, 5, 2, 16, Encoding::unsigned_zero, 1},
      {"e2m1", DType::e2m1, 2, 1, 1, Encoding::all_finite, 1},
      {"e8m0", DType::e8m0, 8, 0, 127, Encoding::power_of_two, 1},
  };
  return formats;
}

std::uint64_t Format::sign_bit() const {
  return encoding == Encoding::power_of_two ? 0 : 1ULL << (exponent_bits + mantissa_bits);
}

std::uint64_t Format::largest_code() const {
  const std::uint64_t all_ones = (1ULL << (exponent_bits + mantissa_bits)) - 1;
  if (encoding == Encoding::ieee) return all_ones - (1ULL << mantissa_bits);
  const bool top_is_nan = encoding == Encoding::top_code_nan || encoding == Encoding::power_of_two;
  return top_is_nan ? all_ones - 1 : all_ones;
}

double Format::largest() const {
  const std::uint64_t one = 1ULL << mantissa_bits;
  const auto exponent = static_cast<int>(largest_code() >> mantissa_bits) - bias;
  return static_cast<double>(one | (largest_code() & (one - 1))) * two_to(exponent - mantissa_bits);
}

double Format::smallest_normal() const {
  return two_to((encoding == Encoding::power_of_two ? 0 : 1) - bias);
}

double Format::epsilon() const { return two_to(-mantissa_bits); }

bool is_integer(DType dtype) { return dtype >= DType::int32; }

const Format& format_of(DType dtype) {
  if (is_integer(dtype)) {
    throw UsageError(std::string(name_of(dtype)) + " is not a floating-point format");
  }
  return all_formats()[static_cast<std::size_t>(dtype)];
}

std::string_view name_of(DType dtype) {
  if (dtype == DType::uint8) return "uint8";
  if (is_integer(dtype)) return dtype == DType::int32 ? "int32" : "int64";
  return all_formats()[static_cast<std::size_t>(dtype)].name;
}

DType find_dtype(std::string_view name) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(DType::uint8); ++i) names.push_back(name_of(DType(i)));
  return static_cast<DType>(choose("dtype", name, names));
}

std::size_t size_of(DType dtype) {
  if (dtype == DType::uint8) return 1;
  if (is_integer(dtype)) return dtype == DType::int32 ? 4 : 8;
  return format_of(dtype).bytes;
}

}  // namespace opdiff
