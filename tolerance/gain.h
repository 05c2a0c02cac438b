// The loop over every element that `expect` runs. Internal.
#pragma once

#include <opdiff/tolerance/expectation.h>

namespace opdiff {

/// The emulations' row gains, as a share of the gain if every element erred the same way.
struct Coherence {
  double rms = 0;
  double mean = 0;
};

struct RowArrays {
  const double* reference;
  const double* rounded;
  const double* wide;  ///< times its factor, the fp32 allowance
  double wide_factor;
  const double* narrow;  ///< times its factor, the rms of the narrow errors
  double narrow_factor;
  double* allowance;
};

/// Gives each element of a row its allowance, and the row its gain.
RowGain model_row(const Format& format, const Coherence& coherence, Index length,
                  const RowArrays& row);

}  // namespace opdiff
