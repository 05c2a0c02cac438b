// Helpers for Highway kernels on doubles. Highway includes this once per instruction set.
#if defined(OPDIFF_CORE_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPDIFF_CORE_LANES_H
#undef OPDIFF_CORE_LANES_H
#else
#define OPDIFF_CORE_LANES_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `body(d, i)` over [0, count): whole vectors, then single lanes.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_lanes(std::size_t count, const Body& body) {
  const hn::ScalableTag<double> whole;
  std::size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<double, 1>(), i);
}

/// The same for `body(d, i, add)`, where `add(k, v)` adds a vector to the k-th of the sums.
template <std::size_t Sums, class Body>
HWY_INLINE HWY_FLATTEN std::array<double, Sums> sum_lanes(std::size_t count, const Body& body) {
  const hn::ScalableTag<double> whole;
  std::array<hn::Vec<decltype(whole)>, Sums> lanes;
  for (auto& sum : lanes) sum = hn::Zero(whole);
  std::size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole))
    body(whole, i, [&](std::size_t k, auto v) HWY_ATTR { lanes[k] = lanes[k] + v; });
  std::array<double, Sums> sums;
  for (std::size_t k = 0; k < Sums; ++k) sums[k] = hn::GetLane(hn::SumOfLanes(whole, lanes[k]));
  for (; i < count; ++i) {
    body(hn::CappedTag<double, 1>(), i,
         [&](std::size_t k, auto v) HWY_ATTR { sums[k] += hn::GetLane(v); });
  }
  return sums;
}

/// The largest power of two not above |x|; 0 for 0, and infinity for infinities and NaNs.
template <class D>
HWY_INLINE hn::Vec<D> binade(D d, hn::Vec<D> x) {
  return hn::And(x, hn::BitCast(d, hn::Set(hn::RebindToUnsigned<D>(), 0x7ffULL << 52)));
}

/// 1 / x for a power of two.
template <class D>
HWY_INLINE hn::Vec<D> inverse_power(D d, hn::Vec<D> x) {
  const hn::RebindToUnsigned<D> u;
  return hn::BitCast(d, hn::Set(u, 2046ULL << 52) - hn::BitCast(u, x));
}

}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
