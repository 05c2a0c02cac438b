#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations rope_expectations(const Case& c, const Tensors& inputs);

}  // namespace opdiff
