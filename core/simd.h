#pragma once

#include <cstdint>
#include <string_view>

namespace opdiff {

enum class SimdLevel : std::uint8_t { baseline, sse4, avx2, avx512 };

/// Keeps opdiff's own code at or below a level. Call it while no case is running.
void limit_simd(SimdLevel level);

/// The level in use: the best that the processor has, within the limit.
SimdLevel simd_level();

std::string_view name_of(SimdLevel level);
SimdLevel parse_simd_level(std::string_view name);

}  // namespace opdiff
