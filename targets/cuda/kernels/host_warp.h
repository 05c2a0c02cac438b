// What a warp's mma.sync instruction does, on the CPU.
#pragma once

#include <opdiff/core/format.h>

#include <array>

namespace opdiff::cuda {

constexpr int warp_lanes = 32;

/// One lane's registers for a 16 x 8 tile, with 32 bytes of k.
struct Fragment {
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
  std::array<float, 4> c;
};

/// c += a b over all 32 lanes, in an H100's arithmetic.
void host_mma(DType operand, Fragment* lanes);

}  // namespace opdiff::cuda
