// Scores, as files and commands give them. Each function throws `UsageError`.
#pragma once

#include <opdiff/jobs/quality/cells.h>
#include <opdiff/jobs/quality/names.h>

#include <filesystem>

namespace opdiff::quality {

struct Score {
  std::string name;  ///< may be empty
  double value = 0;
  Side side = Side::unstated;
  Better better = Better::unknown;
  /// Why it has no value, with its place. It is an error only if the metric is wanted.
  std::string problem;

  // From lm-evaluation-harness.
  std::string setup;  ///< what must be the same for two scores to be compared
  std::string model;
  std::string run;      ///< the same in a copy of the file
  double sampling = 0;  ///< the standard error that comes of the choice of questions
};
using Scores = std::vector<Score>;

/// A table, JSON, lines of JSON, or bare numbers. `source` names it in messages.
Scores parse_scores(const std::string& bytes, const std::string& source);

/// Files, and the files of scores in folders.
Scores read_scores(const std::vector<std::string>& paths);

/// Throws if one file has more cells, records or scores than its limit.
void require_few(std::size_t cells);

/// The parts of `parse_scores`. They give nothing if there is no score.
Scores table_scores(const std::string& text);
Scores json_scores(const std::string& text);
/// The first row is the header. Each score starts as a copy of `start`.
Scores table_scores(std::vector<Row> rows, const Score& start, char separator);

}  // namespace opdiff::quality
