#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

Expectations gemm_expectations(const Case& c, const Tensors& inputs);
/// Cheaper ones that are no wider; empty where they would gain little, or fp32 lacks the range.
Expectations gemm_screen(const Case& c, const Tensors& inputs);

/// The significant bits of a running sum that, rounded after each term, would err as the outputs
/// do.
double accumulator_bits(const Case& c, const Tensors& inputs, const Tensors& outputs);

}  // namespace opdiff
