#pragma once

#include <opdiff/ops/signature.h>

namespace opdiff {

/// How many elements are wrong, and any place where they gather beyond chance: one index, a range,
/// or the edge of a tile. `elements` are counted in row-major order.
std::string locate(const TensorSpec& tensor, const std::vector<Index>& elements);

}  // namespace opdiff
