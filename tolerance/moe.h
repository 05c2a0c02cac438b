#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Ruling rule_on_route(const Case& c, const Tensors& inputs, const Tensors& outputs);
Ruling rule_on_dispatch(const Case& c, const Tensors& inputs, const Tensors& outputs);
Expectations moe_combine_expectations(const Case& c, const Tensors& inputs);

}  // namespace opdiff
