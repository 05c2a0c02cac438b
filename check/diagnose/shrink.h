// The steps of a diagnosis that call the kernel again.
#pragma once

#include <opdiff/check/section.h>

namespace opdiff {

/// Gives the first cause the smallest case that still fails, and what triggers the failure. It
/// calls the kernel on new sizes, unless the kernel caps its shapes.
void shrink(const SectionPlan& plan, Section& section);

/// Takes back any advice under which the kernel still fails: it may be wrong at some shapes alone,
/// or misuse what it is told.
void confirm_advice(const SectionPlan& plan, Section& section);

/// A case and whether it failed.
struct Sighting {
  Case c;
  Arguments arguments;
  bool failed;
  bool is_of_the_suite;
};

/// A condition that every failing case meets. `tested` are conditions that experiments suggest;
/// any other must be beyond chance. Empty if there is none.
std::string trigger_of(const std::vector<Sighting>& sightings,
                       const std::vector<std::string>& tested);

}  // namespace opdiff
