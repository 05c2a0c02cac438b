#pragma once

#include <opdiff/jobs/gate/baseline.h>

namespace opdiff::gate {

/// How the two differ, in a few dozen lines at most: a diff of text, or where other bytes part.
std::string diff_of(const Content& before, const Content& after);

}  // namespace opdiff::gate
