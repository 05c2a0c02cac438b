#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations softmax_expectations(const Case& c, const Tensors& inputs);
Expectations rmsnorm_expectations(const Case& c, const Tensors& inputs);
Expectations layernorm_expectations(const Case& c, const Tensors& inputs);
/// Tighter ones, with no emulation of any row; empty where sound kernels would not pass them.
Expectations layernorm_screen(const Case& c, const Tensors& inputs);
Expectations glu_expectations(const Case& c, const Tensors& inputs);

}  // namespace opdiff
