#include <opdiff/tolerance/gain.h>

#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/tolerance/gain.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// Below this, flushing fp32's subnormals to zero, as sound kernels may, outweighs rounding.
constexpr double least_wide_scale = 0x1p-102;

std::array<double, 7> gain_sums(const Format& format, double narrow_reach, Index length,
                                const RowArrays row) {
  const double smallest = format.smallest_normal();
  const double epsilon = format.epsilon();
  return sum_lanes<7>(length, [&](auto d, std::size_t i, const auto& add) HWY_ATTR {
    const auto least = hn::Set(d, least_wide_scale);
    const auto exact = hn::LoadU(d, row.reference + i);
    const auto wide_scale = hn::LoadU(d, row.wide + i);
    const auto of_wide =
        hn::Set(d, row.wide_factor) *
        hn::IfThenElse(hn::And(wide_scale > hn::Zero(d), wide_scale < least), least, wide_scale);
    const auto of_narrow = hn::Set(d, row.narrow_factor) * hn::LoadU(d, row.narrow + i);
    hn::StoreU(of_wide + (hn::Set(d, margins::narrow) * of_narrow), d, row.allowance + i);
    const auto size = hn::Abs(exact);
    const auto ulp = hn::Max(binade(d, size), hn::Set(d, smallest)) * hn::Set(d, epsilon);
    const auto error = hn::LoadU(d, row.rounded + i) - exact;
    add(0, size * size);
    add(1, error * exact);
    add(2, (ulp * size) * (ulp * size));
    add(3, (of_narrow * size) * (of_narrow * size));
    add(4, of_narrow * size);
    // Next to a tie, an fp32 error decides the rounding, and may do so the same way every time.
    const auto from_tie = (ulp * hn::Set(d, 0.5)) - hn::Abs(error);
    add(5, (of_wide + hn::IfThenElseZero(from_tie <= of_wide, ulp)) * size);
    // So does a narrow bias. Evenly spread results flip by that bias and no more, so only those
    // beyond twice an even share count.
    const auto reach = hn::Set(d, narrow_reach) * of_narrow;
    const auto flips = hn::IfThenElseZero(hn::And(from_tie > of_wide, from_tie <= reach), ulp);
    add(6, (flips - (hn::Set(d, 4) * reach)) * size);
  });
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(gain_sums);

RowGain model_row(const Format& format, const Coherence& coherence, Index length,
                  const RowArrays& row) {
  const double narrow_reach = std::max(margins::own_gain * coherence.mean, margins::tie_reach);
  const auto [norm, ideal, ulps, independent, coherent, slack, crowding] =
      HWY_DYNAMIC_DISPATCH(gain_sums)(format, narrow_reach, length, row);
  if (norm == 0 || !std::isfinite(norm + ideal + ulps + independent + slack)) return {};
  return {.norm = norm,
          .ideal = ideal / norm,
          .final_sd = std::max(std::sqrt(ulps / 12), std::abs(ideal)) / norm,
          .narrow_sd = std::max(std::sqrt(independent), coherence.rms * coherent) / norm,
          .bias = coherence.mean * coherent / norm,
          .wide = (slack + std::max(crowding, 0.0)) / norm};
}

}  // namespace opdiff
#endif
