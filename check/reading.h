// Works out the case that some tensors are a call of. Internal.
#pragma once

#include <opdiff/check/verify.h>

namespace opdiff {

struct Reading {
  Case c;
  Signature signature;
  Tensors inputs;
};

/// Throws `UsageError` if they are no call of the operator.
Reading read_call(const Definition& definition, const Statement& statement,
                  const GivenInputs& given, const std::vector<Returned>& results);

/// The tensor with its axes in the operator's order. A batch axis that it lacks is added, and so is
/// the axis of a scalar. Rows may come with any number of axes.
Tensor in_usual_order(const Layout& layout, const TensorSpec& spec, Tensor tensor);

/// Results, and inputs of their shape, are read a few rows at a time. If their rows are not
/// contiguous, one copy in tiles costs far less than that.
Tensor along_rows(const Tensor& tensor);

}  // namespace opdiff
