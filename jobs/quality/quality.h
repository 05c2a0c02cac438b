// `opdiff quality`: repeated task scores before and after a change, against the user's allowance.
// docs/quality.md has the method.
#pragma once

#include <opdiff/core/document.h>

#include <functional>

namespace opdiff {

struct ScoreSource {
  std::vector<std::string> files;  ///< or folders
  std::string command;             ///< for the shell; it prints one run's scores
};

struct QualityRequest {
  ScoreSource before;
  ScoreSource after;
  std::vector<std::string> both;        ///< files that say which side each score is on
  int repeats = 5;                      ///< of each command
  std::vector<std::string> allowances;  ///< "[METRIC=]AMOUNT"
  std::vector<std::string> metrics;     ///< empty for all
  std::vector<std::string> higher_is_better;
  std::vector<std::string> lower_is_better;
  std::vector<std::string> records;  ///< of sign-offs, to which the user ties any difference
  std::string confidence = "95%";    ///< of all the intervals together
  /// Gets each run's scores as they come, so that a failure in a later one loses nothing.
  std::function<void(const std::string&)> notify = [](const std::string&) {};
};

/// Throws `UsageError`, if it can before any command is run.
Document compare_quality(const QualityRequest& request);

}  // namespace opdiff
