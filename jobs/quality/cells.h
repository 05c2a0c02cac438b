// Text as spreadsheets save it: its encoding, its cells and its numbers.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff::quality {

struct Row {
  std::string place;  ///< such as "line 4"
  std::vector<std::string> cells;

  /// How many are not empty.
  [[nodiscard]] std::ptrdiff_t filled() const;
};

/// UTF-8 with no byte order mark, from that, Windows-1252, or UTF-16 with one. Throws `UsageError`.
std::string decoded(const std::string& bytes);

/// Cells are trimmed. Empty rows and comments are left out.
std::vector<Row> rows_of(std::string_view text, char separator);

struct Number {
  double value = 0;  ///< 71.2% is 0.712
  bool is_percent = false;
  char mark = 0;           ///< the decimal point or comma, if it has one
  bool may_group = false;  ///< as in 1,234, where the mark may be one of thousands
};

/// Empty unless the whole cell is a finite number.
std::optional<Number> number_in(std::string_view cell);
inline bool is_number(const std::string& cell) { return number_in(cell).has_value(); }

}  // namespace opdiff::quality
