#pragma once

#include <opdiff/core/report.h>
#include <opdiff/core/tensor.h>

namespace opdiff {

/// A NaN or an infinity is right where the reference has one, but shows nothing of the arithmetic.
/// So a pass that rests on little else becomes mistrusted.
void mistrust_non_finite(const Tensors& outputs, CaseResult& result);

}  // namespace opdiff
