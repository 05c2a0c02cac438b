#pragma once

#include <opdiff/ops/rope.h>

namespace opdiff {

/// The angle per position of a pair, before any scaling and after it.
double unscaled_frequency(const Rope& rope, Index pair);
double rope_frequency(const Rope& rope, Index pair);

/// The results in fp64.
Tensors rope_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
