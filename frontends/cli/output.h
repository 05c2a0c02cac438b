// Where a verdict goes: the terminal, and the files that the user named.
#pragma once

#include "options.h"

#include <opdiff/check/run.h>
#include <opdiff/report/document.h>

#include <ostream>

namespace opdiff::cli {

struct Output {
  std::string program;
  std::string json;  ///< a file, "-" for standard output, or empty
  std::string junit;
  std::string html;

  /// Fails before the work instead of after it, and leaves an existing file as it is. None of the
  /// files may be one of `inputs`, or lie in a folder among them.
  void check(const std::vector<std::string>& inputs = {}) const;

  /// Standard output, unless a report takes that.
  [[nodiscard]] std::ostream& text() const;
  [[nodiscard]] Colour colour() const;

  /// Shows it, writes the files, and gives its verdict.
  [[nodiscard]] Verdict publish(const Document& document) const;
  /// The same for a report whose sections have been shown.
  [[nodiscard]] Verdict publish(const Report& report) const;
  /// Shows a progress bar, and each section as it ends.
  [[nodiscard]] Observer observer(const Report& report) const;
};

/// Adds --json, --junit, --html, --threads and --simd.
Output& add_output(Command& command);

/// Replaces the last such line, if standard error is a terminal. An empty one erases it.
void show_progress(std::string_view line);

/// A file, or "-".
void write_output(const std::string& file, const std::string& text);

}  // namespace opdiff::cli
