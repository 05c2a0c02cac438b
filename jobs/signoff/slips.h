// Errors that no arithmetic makes. Lost precision can hide a slip from a diagnosis, and a tolerance
// must not grow to admit it. Each function gives what it found, or an empty text.
#pragma once

#include <opdiff/check/section.h>
#include <opdiff/tolerance/calibration.h>

namespace opdiff {

/// A few elements that are far worse than the rest, or one factor on all of them.
std::string slip_in(const JudgedCall& call);

/// A family that needs far wider limits than the first, though its values share no mean.
std::string slip_in(const Calibration& calibration);

}  // namespace opdiff
