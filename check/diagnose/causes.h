#pragma once

#include <opdiff/core/report.h>
#include <opdiff/fixtures/fixtures.h>

namespace opdiff {

/// One cause for each fault that the results show, most likely first.
std::vector<Cause> causes_of(const std::vector<CaseResult>& results, const Fixtures& fixtures);

bool is_of_a_guard(Kind kind);
/// Whether it says that something is wrong, and little of what.
bool is_vague(Kind kind);

}  // namespace opdiff
