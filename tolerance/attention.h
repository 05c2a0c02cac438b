#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations attention_expectations(const Case& c, const Tensors& inputs);

}  // namespace opdiff
