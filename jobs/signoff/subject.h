// What calibration, migration and sign-off share about the kernel that they look at.
#pragma once

#include <opdiff/check/run.h>

namespace opdiff {

/// Whether a target is a folder that `opdiff export` wrote, and no built-in target's name.
bool names_a_folder(const std::string& target);

/// As `make_plan`, for targets that must be named. A folder brings its own cases, of which the
/// request picks operators and paths.
Plan plan_subjects(const Request& request);

/// The first case, if any, that fails a probe, a guard or an operator's rule, or that no tolerance
/// could excuse.
const CaseResult* exact_failure(const Operator& op, const Section& section);

/// The paths that have this one's inputs and a meaning for the operator, itself first.
std::vector<Path> sibling_paths(const Operator& op, const Path& path);

/// "target: op on path".
std::string title_of(const SectionPlan& plan);

}  // namespace opdiff
