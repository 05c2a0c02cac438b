// What a reference shows when it is run again on inputs that have moved a little.
#pragma once

#include <opdiff/core/tensor.h>
#include <opdiff/ops/path.h>

#include <functional>

namespace opdiff {

/// The reference in fp64. It is given fp64 copies of the floating-point inputs.
using ExactFunction = std::function<Tensors(const Tensors& inputs)>;

/// Those copies.
Tensors widened(const Tensors& inputs);

/// Per element: the rms of its movement over that of the inputs, relative to themselves.
/// `reference` is `exact` of the inputs, here and below.
Tensors measure_moves(const Tensors& inputs, const ExactFunction& exact, const Tensors& reference);

/// Whether `exact` gives `reference` again, to fp64's rounding.
bool repeats(const ExactFunction& exact, const Tensors& inputs, const Tensors& reference);

/// The outputs, with the reference's value wherever they hold what it jumps to when the inputs move
/// by one rounding: at a quantiser's tie, or where a top-k changes its choice.
Tensors without_jumps(const Tensors& outputs, const Path& path, const Tensors& inputs,
                      const ExactFunction& exact, const Tensors& reference);

}  // namespace opdiff
