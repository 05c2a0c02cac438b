#include "support/support.h"

#include <opdiff/core/random.h>

#include <mpfr.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace opdiff::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// A format as its specification gives it, apart from opdiff's own table.
struct Published {
  DType dtype;
  int width;
  int precision;       ///< significant bits
  int least_exponent;  ///< of the smallest normal value
  double largest;
  double overflow;  ///< what lies beyond the largest value
  bool negative_zero = true;
  int shift = 0;
};

std::vector<Published> published() {
  return {{DType::bf16, 16, 8, -126, 0x1.fep127, infinity},
          {DType::fp16, 16, 11, -14, 65504, infinity},
          {DType::e4m3fn, 8, 4, -6, 448, nan},
          {DType::e5m2, 8, 3, -14, 57344, infinity},
          {DType::e4m3fnuz, 8, 4, -7, 240, nan, false},
          {DType::e5m2fnuz, 8, 3, -15, 57344, nan, false},
          {DType::e2m1, 4, 2, 0, 6, 6},
          {DType::tf32, 19, 11, -126, 0x1.ffcp127, infinity, true, 13}};
}

/// MPFR's rounding, with subnormals and with no upper limit on the exponent.
double mpfr_rounded(double x, int precision, int least_exponent, mpfr_rnd_t mode) {
  const mpfr_exp_t saved = mpfr_get_emin();
  mpfr_set_emin(least_exponent - precision + 2);
  mpfr_t y;
  mpfr_init2(y, precision);
  mpfr_subnormalize(y, mpfr_set_d(y, x, mode), mode);
  const double result = mpfr_get_d(y, MPFR_RNDN);
  mpfr_clear(y);
  mpfr_set_emin(saved);
  return result;
}

double oracle(const Published& format, const Conversion& conversion, double x) {
  const auto rounded = [&](mpfr_rnd_t mode) {
    return mpfr_rounded(x, format.precision, format.least_exponent, mode);
  };
  double y = rounded(conversion.rounding == Rounding::toward_zero ? MPFR_RNDZ : MPFR_RNDN);
  if (conversion.rounding == Rounding::ties_away &&
      x == (rounded(MPFR_RNDZ) + rounded(MPFR_RNDA)) / 2) {
    y = rounded(MPFR_RNDA);
  }
  if (std::abs(y) > format.largest) {
    const bool stops = conversion.overflow == Overflow::saturate ||
                       (conversion.rounding == Rounding::toward_zero && std::isfinite(x));
    y = std::copysign(stops ? format.largest : format.overflow, x);
  }
  return y == 0 && !format.negative_zero ? 0 : y;
}

/// Every value from 0 to the largest, each found by MPFR as the next above the one before.
std::vector<double> all_values(const Published& format) {
  std::vector<double> values = {0};
  while (values.back() < format.largest) {
    values.push_back(mpfr_rounded(std::nextafter(values.back(), infinity), format.precision,
                                  format.least_exponent, MPFR_RNDU));
  }
  return values;
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b)
                       : std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

double decoded(DType dtype, std::uint32_t code) {
  double value = 0;
  decode(dtype, &code, &value, 1);
  return value;
}

std::uint32_t encoded(const Conversion& conversion, double value) {
  std::uint32_t code = 0;
  encode(conversion, &value, &code, 1);
  return code;
}

/// Through `round_values`, and through `encode` and `decode`, at every SIMD level.
void expect_agreement(const Published& format, const std::vector<double>& inputs) {
  for (const Rounding rounding :
       {Rounding::nearest_even, Rounding::toward_zero, Rounding::ties_away}) {
    for (const Overflow overflow : {Overflow::non_finite, Overflow::saturate}) {
      const Conversion conversion{format.dtype, rounding, overflow};
      std::vector<double> expected;
      expected.reserve(inputs.size());
      for (const double x : inputs) expected.push_back(oracle(format, conversion, x));
      for (const SimdLevel level : all_simd_levels()) {
        const Limits limits(level);
        std::vector<double> rounded = inputs;
        round_values(conversion, rounded.data(), rounded.size());
        const Tensor codes = Tensor::empty(format.dtype, {std::ssize(inputs)});
        encode(conversion, inputs.data(), codes.data, inputs.size());
        const std::vector<double> stored = read_values(codes);
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          ASSERT_TRUE(same(rounded[i], expected[i]) && same(stored[i], expected[i]))
              << std::hexfloat << inputs[i] << " gave " << rounded[i] << " and " << stored[i]
              << ", not " << expected[i] << ", in mode " << static_cast<int>(rounding) << " at "
              << name_of(level);
        }
      }
    }
  }
}

class Convert : public testing::TestWithParam<Published> {};

TEST_P(Convert, EveryCodeIsTheValueThatMpfrCountsTo) {
  const Published& format = GetParam();
  const std::vector<double> values = all_values(format);
  const std::uint32_t sign = 1U << (format.width - 1);
  EXPECT_EQ(format_of(format.dtype).largest(), format.largest);
  for (std::uint32_t code = 0; code < 2 * sign; ++code) {
    const std::uint32_t rank = code % sign;
    double expected = nan;
    if (rank <= values.size()) expected = rank < values.size() ? values[rank] : format.overflow;
    if (code >= sign) expected = rank == 0 && !format.negative_zero ? nan : -expected;

    const std::uint32_t stored = code << format.shift;
    ASSERT_TRUE(same(decoded(format.dtype, stored), expected)) << "code " << code;
    if (std::isnan(expected)) continue;
    ASSERT_EQ(encoded({format.dtype}, expected), stored);
  }
}

TEST_P(Convert, AgreesWithMpfrAroundEveryValueAndEveryMidpoint) {
  const Published& format = GetParam();
  std::vector<double> values = all_values(format);
  const double last_gap = values.back() - values[values.size() - 2];
  values.insert(values.end(), {format.largest + last_gap, format.largest + (2 * last_gap)});

  std::vector<double> inputs = {infinity, -infinity, 1e300, -1e300, 1e-300, -1e-300};
  const std::size_t step = format.width > 16 ? 13 : 1;
  for (std::size_t i = (values.size() - 2) % step; i + 1 < values.size(); i += step) {
    for (const double point : {values[i], (values[i] + values[i + 1]) / 2}) {
      for (const double x :
           {std::nextafter(point, -infinity), point, std::nextafter(point, infinity)}) {
        inputs.insert(inputs.end(), {x, -x});
      }
    }
  }
  expect_agreement(format, inputs);
}

TEST_P(Convert, NanStaysNanWhereTheFormatHasOne) {
  const Published& format = GetParam();
  for (const Overflow overflow : {Overflow::non_finite, Overflow::saturate}) {
    const double stored =
        decoded(format.dtype, encoded({format.dtype, Rounding::nearest_even, overflow}, nan));
    EXPECT_TRUE(same(stored, format.dtype == DType::e2m1 ? 6 : nan));
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Convert, testing::ValuesIn(published()),
                         [](const auto& test) { return std::string(name_of(test.param.dtype)); });

TEST(ConvertFp32, AgreesWithMpfrOverTheWholeRange) {
  const Random random("fp32");
  std::vector<double> inputs;
  for (Index i = 0; i < 20000; ++i) {
    const auto value = std::bit_cast<float>(random.bits(i));
    if (!std::isfinite(value)) continue;
    const double middle = (double{value} + std::nextafter(value, 0.0F)) / 2;
    inputs.insert(inputs.end(),
                  {value, middle, std::nextafter(middle, 0), std::nextafter(middle, 2 * middle)});
  }
  expect_agreement({DType::fp32, 32, 24, -126, 0x1.fffffep127, infinity}, inputs);
}

TEST(ConvertE8m0, HoldsEveryPowerOfTwoAndRoundsAsMpfrDoes) {
  for (int code = 0; code < 255; ++code) {
    const double power = std::ldexp(1.0, code - 127);
    ASSERT_EQ(decoded(DType::e8m0, code), power);
    for (const double x :
         {power, std::nextafter(1.5 * power, 0), 1.5 * power, std::nextafter(2 * power, 0)}) {
      ASSERT_EQ(encoded({DType::e8m0}, x), std::ilogb(mpfr_rounded(x, 1, -500, MPFR_RNDN)) + 127);
      ASSERT_EQ(encoded({DType::e8m0, Rounding::toward_zero}, x), code);
    }
  }
  EXPECT_TRUE(std::isnan(decoded(DType::e8m0, 255)));
  EXPECT_EQ(encoded({DType::e8m0}, 0), 0);
  EXPECT_EQ(encoded({DType::e8m0}, -1), 255);
}

TEST(ConvertBf16, RoundsOnceAndNotThroughFp32) {
  EXPECT_EQ(round_value({DType::bf16}, 1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
}

}  // namespace
}  // namespace opdiff::test
