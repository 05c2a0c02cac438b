#include <opdiff/reference/exponential.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/reference/exponential.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

double exponentiate_all(const double* values, double* results, std::size_t count, double shift,
                        double least) {
  return sum_lanes<1>(count, [&](auto d, std::size_t i, const auto& add) HWY_ATTR {
    const auto x = hn::LoadU(d, values + i) - hn::Set(d, shift);
    const auto lowest = hn::Set(d, -largest_exponent);
    auto y = hn::Exp(d, hn::Min(hn::Max(x, lowest), hn::Set(d, largest_exponent)));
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
