// The log of verdicts: a line of JSON for each run, only ever appended. Internal.
#pragma once

#include <opdiff/jobs/gate/file.h>
#include <opdiff/jobs/gate/outcome.h>

namespace opdiff::gate {

/// One run. Of an operator suite, it leaves out the cases that matched.
struct Entry {
  std::string time;
  std::string host;
  std::string label;
  std::string verdict;
  std::string summary;
  GateOutcome outcome;  ///< its action, its baseline's hash, and its suites
};

std::string this_host();

/// Calls `take` on each entry, oldest first, and gives the number of lines that could not be read.
Index read_history(const fs::path& file, const std::function<void(const Entry&)>& take);

/// Tells the cases that differ since when they do, and appends the outcome. If the history cannot
/// be written, the outcome gets a warning.
void log_outcome(const Gate& gate, const std::string& label, GateOutcome& outcome);

/// False for a file that holds something else.
bool can_be_history(const fs::path& file);

}  // namespace opdiff::gate
