// Holds what was observed against the baseline. Internal.
#pragma once

#include <opdiff/jobs/gate/observe.h>
#include <opdiff/jobs/gate/outcome.h>

namespace opdiff::gate {

/// How the outputs differ, one by one.
std::string diff_of(const CaseRecord& before, const CaseRecord& after);

/// Decides on a case that gave outputs and was not found wrong. `old` is null if it is new.
using Decide = std::function<void(const SuiteRun& run, const Attempts& attempts,
                                  const CaseRecord* old, bool is_elsewhere, CaseOutcome& outcome)>;

/// What checking and recording share: the facts that changed, and the cases that vanished, failed
/// to run or are wrong. `is_elsewhere` says that only the environment can explain other bits.
std::vector<SuiteOutcome> compare(const std::vector<SuiteRun>& runs, const Baseline& baseline,
                                  const Decide& decide);

}  // namespace opdiff::gate
