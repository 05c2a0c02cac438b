// The loops over every element that `expect` runs. Internal.
#pragma once

#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// The emulations' row gains, as a share of the gain if every element erred the same way.
struct Coherence {
  double rms = 0;
  double mean = 0;
};

/// `wide` is the fp32 allowance, and `narrow` the rms of the narrow errors.
RowGain model_gain(const Format& format, const Coherence& coherence, Index length,
                   const double* reference, const double* rounded, const double* wide,
                   const double* narrow);

/// Turns variances into their roots in `narrow`, and gives each element its allowance.
void combine_allowances(Index count, const double* wide, double* narrow, double* allowance);

}  // namespace opdiff
