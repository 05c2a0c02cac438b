#pragma once

#include <opdiff/check/section.h>

namespace opdiff {

/// Compares the bits of some rows of a batch with those of the same rows in a smaller batch, and in
/// a batch whose other rows are zeros.
Invariance check_invariance(const SectionPlan& plan);

}  // namespace opdiff
