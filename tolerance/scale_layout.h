#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Ruling rule_on_scale_layout(const Case& c, const Tensors& inputs, const Tensors& outputs);

}  // namespace opdiff
