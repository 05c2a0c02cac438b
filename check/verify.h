#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/core/report.h>
#include <opdiff/targets/own/call.h>

namespace opdiff {

/// The inputs of a call that the caller made: in the operator's order, then any by name.
struct GivenInputs {
  std::vector<Tensor> in_order;
  Tensors by_name;
};

/// Judges the results of that call. Sizes, and the options that tensors imply, are read from the
/// tensors; the statement gives the other options, the axes and the path. Throws `UsageError` if
/// the inputs are none of the operator's.
Report verify(const Operator& op, const Statement& statement, const GivenInputs& inputs,
              const std::vector<Returned>& results);

/// The verdict of `verify` alone, which costs far less than its diagnosis and its report.
CaseResult judge_given(const Operator& op, const Statement& statement, const GivenInputs& inputs,
                       const std::vector<Returned>& results);

/// What those inputs are held to: the results in fp64, but for indices and packed codes.
Tensors reference_of(const Operator& op, const Statement& statement, const GivenInputs& inputs);

}  // namespace opdiff
