#pragma once

#include <opdiff/check/section.h>

namespace opdiff::regression {

/// The cases at which a section's kernel is timed: those that were given one by one, or else the
/// operator's `timed_sizes` with as few options as the kernel allows. A statement's shapes replace
/// those sizes, and every combination of the values in `asked` is taken. `rival` may be null; if
/// not, the cases suit it too. Throws `UsageError` if there is no such case, or too many.
std::vector<Case> timed_cases(const SectionPlan& section, const SectionPlan* rival,
                              const Sweep& asked);

}  // namespace opdiff::regression
