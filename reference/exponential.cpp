#include <opdiff/reference/exponential.h>

#include <array>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/reference/exponential.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// 2^n exp(r), by the series of exp(r) for |r| <= ln(2) / 2. Highway's own takes twice as long,
/// since it serves the whole range.
template <class D>
HWY_INLINE hn::Vec<D> exp_in_range(D d, hn::Vec<D> x) {
  constexpr auto series = [] {
    std::array<double, 14> terms = {1};
    for (std::size_t i = 1; i < terms.size(); ++i) terms[i] = terms[i - 1] / static_cast<double>(i);
    return terms;
  }();
  const auto shift = hn::Set(d, 0x3p51);  // leaves a rounded integer in the low bits
  const auto shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e), shift);
  const auto n = shifted - shift;
  // ln(2) in two parts, of which the first times n is exact.
  constexpr double high = 0x162e42fee * 0x1p-33;
  constexpr double low = 0x1.a39ef35793c76p-33;
  const auto r = hn::NegMulAdd(n, hn::Set(d, low), hn::NegMulAdd(n, hn::Set(d, high), x));
  const auto square = r * r;
  auto of_even_powers = hn::Set(d, series[12]);
  auto of_odd_powers = hn::Set(d, series[13]);
#pragma GCC unroll 5
  for (std::size_t i = 10; i > 0; i -= 2) {
    of_even_powers = hn::MulAdd(of_even_powers, square, hn::Set(d, series[i]));
    of_odd_powers = hn::MulAdd(of_odd_powers, square, hn::Set(d, series[i + 1]));
  }
  const auto y =
      hn::MulAdd(hn::MulAdd(of_odd_powers, r, of_even_powers), square, r) + hn::Set(d, 1);
  const hn::RebindToUnsigned<D> u;
  return hn::BitCast(d, hn::BitCast(u, y) + hn::ShiftLeft<52>(hn::BitCast(u, shifted)));
}

double exponentiate_all(const double* values, double* results, std::size_t count, double shift,
                        double least) {
  return sum_lanes<1>(count, [&](auto d, std::size_t i, const auto& add) HWY_ATTR {
    const auto x = hn::LoadU(d, values + i) - hn::Set(d, shift);
    const auto lowest = hn::Set(d, -largest_exponent);
    auto y = exp_in_range(d, hn::Min(x, hn::Set(d, largest_exponent)));
    y = hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenElse(x < lowest, hn::Set(d, least), y));
    hn::StoreU(y, d, results + i);
    add(0, y);
  })[0];
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(exponentiate_all);

double exponentiate(const double* values, double* results, std::size_t count, double shift,
                    double least) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_all)(values, results, count, shift, least);
}

}  // namespace opdiff
#endif
