// A tolerance for an operator that has no model of its rounding, measured from its reference alone.
#pragma once

#include <opdiff/ops/path.h>
#include <opdiff/ops/signature.h>
#include <opdiff/tolerance/expectation.h>

#include <functional>

namespace opdiff {

/// The reference in fp64. It is given fp64 copies of the floating-point inputs.
using ExactFunction = std::function<Tensors(const Tensors& inputs)>;

/// Those copies.
Tensors widened(const Tensors& inputs);

/// The reference's own results at some lower precision.
struct WorkingRun {
  DType precision;
  Tensors results;
};

/// `reference` is `exact` of the inputs, and is contiguous. Each element's scale is how far it
/// moves when the inputs are shaken by one rounding; the spread is what `working` errs by.
Expectations measure_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                  const Tensors& inputs, const ExactFunction& exact,
                                  const Tensors& reference, const WorkingRun& working);

}  // namespace opdiff
