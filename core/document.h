// The verdict of a job other than a run, as plain data. report/ turns it into text, JUnit or HTML.
#pragma once

#include <opdiff/core/report.h>

namespace opdiff {

/// One question and its answer; a test case in JUnit.
struct Check {
  std::string name;
  Verdict verdict = Verdict::unjudged;
  std::string message;      ///< one sentence
  std::string detail;       ///< lines that are shown as they are, such as a diff
  bool is_notable = false;  ///< whether it stands out though it passed
};

struct Table {
  std::vector<std::string> columns;
  std::vector<std::vector<std::string>> rows;
};

/// Positive values along a list of places, on a logarithmic scale. Only HTML shows it.
struct Plot {
  std::string title;
  std::string legend;
  std::vector<std::string> places;
  std::vector<double> values;   ///< one for each place; NaN for none
  std::vector<double> ceiling;  ///< the top of a band that is drawn behind them; may be empty
  std::optional<Index> marked;  ///< a place to point out
};

/// Its members are shown in this order, and the empty ones left out.
struct Part {
  std::string heading;
  std::vector<std::string> paragraphs;
  std::vector<Check> checks;
  Settings facts;
  Table table;
  std::vector<Plot> plots;
  /// Whether a terminal gets only its checks that did not pass or are notable.
  bool is_long = false;
};

/// All of its text is plain, and is escaped where need be.
struct Document {
  std::string title;  ///< such as "opdiff gate check"
  Verdict verdict = Verdict::unjudged;
  std::string summary;  ///< one sentence, beside the verdict
  std::vector<Part> parts;
  std::string json;  ///< the same in the job's own format
};

/// Failed if any check failed; otherwise unjudged if any was, or if there is none.
Verdict verdict_of(const std::vector<Part>& parts);

}  // namespace opdiff
