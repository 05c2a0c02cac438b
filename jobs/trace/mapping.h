// Aligns the names and layouts of two engines. docs/trace-files.md has the format.
#pragma once

#include <opdiff/jobs/trace/elements.h>

namespace opdiff::trace {

struct Rule {
  std::string reference;
  std::string target;
  Rearrangement rearrangement;  ///< of the target's tensor
};

struct Mapping {
  std::vector<Rule> rules;
  std::vector<std::string> ignore;  ///< patterns of either trace's names
  std::vector<std::string> order;   ///< patterns of the reference's names
  std::string precision;
};

/// Throws `UsageError` with the file, the line and the cause.
Mapping read_mapping(const std::string& file);

}  // namespace opdiff::trace
