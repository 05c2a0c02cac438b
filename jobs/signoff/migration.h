#pragma once

#include <opdiff/check/run.h>

namespace opdiff {

/// Judges the request's kernels, and the old target or exported folder on the cases that both take.
/// The old kernel's section comes first; the new one's has the distance between them. Throws
/// `UsageError` if the two have no operator and path in common.
Report run_against(const Request& request, const std::string& old, const std::string& program,
                   const std::function<Observer(const Report&)>& observe);

}  // namespace opdiff
