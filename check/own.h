#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/targets/own/call.h>

namespace opdiff {

/// A user's function as a `Kernel`, held to its statement. Throws `UsageError` if that does not
/// suit the operator, or sweeps an option that the function cannot be told.
Kernel adopt(const Operator& op, const OwnKernel& own);

/// A kernel that takes every option, for results that were computed elsewhere.
Kernel stand_in(const Operator& op, decltype(Kernel::run) run);

}  // namespace opdiff
