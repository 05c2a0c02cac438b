#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations softmax_expectations(const Case& c, const Tensors& inputs);
Expectations rmsnorm_expectations(const Case& c, const Tensors& inputs);
Expectations layernorm_expectations(const Case& c, const Tensors& inputs);
Expectations glu_expectations(const Case& c, const Tensors& inputs);

}  // namespace opdiff
