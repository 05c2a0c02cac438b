#pragma once

#include <opdiff/check/run.h>

namespace opdiff {

/// Holds the plan's sections to a tolerance file, where it has their operator and path. Throws
/// `UsageError` if the file is broken, or suits none of them.
void apply_tolerance(const std::string& file, Plan& plan);

/// The largest value of each size among the cases.
Settings largest_sizes(const Definition& definition, const std::vector<Case>& cases);

}  // namespace opdiff
