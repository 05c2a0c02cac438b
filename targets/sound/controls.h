#pragma once

#include <opdiff/targets/variants/specimen.h>

namespace opdiff::sound {

/// Honest kernels that are not among the emulations which set the tolerances.
variants::Specimens controls();

}  // namespace opdiff::sound
