#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations attention_expectations(const Case& c, const Tensors& inputs);
/// Tighter ones, with the products in fp32; empty where sound kernels would not pass them.
Expectations attention_screen(const Case& c, const Tensors& inputs);

}  // namespace opdiff
