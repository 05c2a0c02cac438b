// A tolerance for an operator that has no model of its rounding, measured from its reference alone.
#pragma once

#include <opdiff/ops/signature.h>
#include <opdiff/tolerance/expectation.h>
#include <opdiff/tolerance/shaking.h>

namespace opdiff {

/// The reference's own results at some lower precision.
struct WorkingRun {
  DType precision;
  Tensors results;
};

/// The tightest that `measure_expectations` can give, at no cost in runs. An output that passes
/// these needs no more.
Expectations least_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                const Tensors& inputs, const Tensors& reference);

/// `reference` is `exact` of the inputs, and is contiguous. Each element's scale is how far it
/// moves when the inputs are shaken; the spread is what `working` errs by.
Expectations measure_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                  const Tensors& inputs, const ExactFunction& exact,
                                  const Tensors& reference, const WorkingRun& working);

/// Why the measured expectations cannot be trusted; empty if they can. The reference then computes
/// another function at working precision, as it does with an epsilon that follows the dtype.
std::string doubt_about(const Expectations& least, const Expectations& measured,
                        const Tensors& working);

}  // namespace opdiff
