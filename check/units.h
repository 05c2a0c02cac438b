// A plan as separate tests, for GoogleTest and pytest.
#pragma once

#include <opdiff/check/run.h>

namespace opdiff {

struct Unit {
  std::string name;  ///< unique in its plan; letters, digits and underscores
  std::function<Report()> run;
  /// Whether a report that could not judge is a skip. Otherwise it is a failure.
  bool may_skip = true;
  bool is_error = false;  ///< whether it only throws what is wrong with a statement
};

/// A unit for each case. Each section also has one for dependence on earlier calls, one for
/// invariance if that is asked for, and one that fails if skips leave a whole probe or family
/// unjudged. Each can run alone, in a process of its own.
std::vector<Unit> split_into_units(const Plan& plan);

/// The units of a function with a statement's text, for a caller that cannot take an exception: if
/// the statement is wrong, one unit throws why. It may also have tier=, seed=, suite= and
/// tolerance=; the variables OPDIFF_TIER and OPDIFF_SEED replace the first two. `op` is as for
/// `make_plan`.
std::vector<Unit> units_of(const std::string& target, std::string_view statement,
                           const std::function<Outcome(const Call&)>& run, const Operator* op);

}  // namespace opdiff
