#include <opdiff/core/simd.h>

#include <opdiff/core/errors.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/core/simd.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>

namespace opdiff::HWY_NAMESPACE {
namespace {

std::int64_t dispatched_target() { return HWY_TARGET; }

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE

#if HWY_ONCE
namespace opdiff {
namespace {

const std::vector<std::string_view>& level_names() {
  static const std::vector<std::string_view> names = {"baseline", "sse4", "avx2", "avx512"};
  return names;
}

}  // namespace

HWY_EXPORT(dispatched_target);

// Highway gives better targets lower bits.
void limit_simd(SimdLevel level) {
  std::int64_t disabled = 0;
  if (level == SimdLevel::avx2) disabled = HWY_AVX2 - 1;
  if (level == SimdLevel::sse4) disabled = HWY_SSE4 - 1;
  if (level == SimdLevel::baseline) disabled = HWY_STATIC_TARGET - 1;
  hwy::DisableTargets(disabled);
}

SimdLevel simd_level() {
  const std::int64_t target = HWY_DYNAMIC_DISPATCH(dispatched_target)();
  if (target <= HWY_AVX3) return SimdLevel::avx512;
  if (target == HWY_AVX2) return SimdLevel::avx2;
  return target == HWY_SSE4 ? SimdLevel::sse4 : SimdLevel::baseline;
}

std::string_view name_of(SimdLevel level) { return level_names()[static_cast<std::size_t>(level)]; }

SimdLevel parse_simd_level(std::string_view name) {
  return static_cast<SimdLevel>(choose("SIMD level", name, level_names()));
}

}  // namespace opdiff
#endif
