// Builds the findings that point at elements.
#pragma once

#include <opdiff/core/finding.h>
#include <opdiff/ops/signature.h>
#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// Shows the first few of `elements` and says where all of them lie.
Finding describe(Kind kind, std::string message, const TensorSpec& tensor,
                 const std::vector<Index>& elements, const Tensor& observed,
                 const Tensor& expected);

/// For an output whose `measurement` does not pass.
Finding describe_numeric_failure(const TensorSpec& output, const Tensor& observed,
                                 const Expectation& expectation, const Measurement& measurement);

/// For NaNs or infinities at `elements`, where the reference has other values.
Finding describe_non_finite(const TensorSpec& output, const std::vector<Index>& elements,
                            const Tensor& observed, const Tensor& expected);

}  // namespace opdiff
