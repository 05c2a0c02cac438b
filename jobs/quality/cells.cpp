#include <opdiff/jobs/quality/cells.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/text.h>

#include <fmt/format.h>

#include <charconv>
#include <cmath>

namespace opdiff::quality {
namespace {

std::string trimmed(const std::string& text, std::string_view margin) {
  const std::size_t start = std::min(text.find_first_not_of(margin), text.size());
  return text.substr(start, text.find_last_not_of(margin) + 1 - start);
}

/// Reads the cell at `at`, and stops on what ends it.
std::string cell_at(std::string_view text, std::size_t& at, char separator) {
  std::string cell;
  for (bool is_quoted = false; at < text.size(); ++at) {
    const char letter = text[at];
    if (!is_quoted && (letter == separator || letter == '\n')) break;
    if (letter != '"') {
      cell += letter;
    } else if (is_quoted && text.substr(at, 2) == "\"\"") {
      cell += text[++at];
    } else {
      // A quote that is never closed would swallow the rest of the file.
      is_quoted = !is_quoted && cell.size() < 100 && trimmed(cell, " \t=").empty() &&
                  text.find('"', at + 1) != std::string_view::npos;
      if (is_quoted) cell.clear();
    }
  }
  return trimmed(cell, " \t\n");
}

/// Whether the digits between the marks are as in 1,234,567.
bool is_grouped(std::string_view whole, char mark) {
  const std::vector<std::string> groups = split(whole, std::string(1, mark));
  return groups.size() > 1 && std::ssize(groups) == std::ranges::count(whole, mark) + 1 &&
         groups[0].size() <= 3 && groups[0][0] != '0' &&
         std::all_of(groups.begin() + 1, groups.end(), [](const std::string& group) {
           return group.size() == 3 && group.find_first_not_of("0123456789") == std::string::npos;
         });
}

}  // namespace

std::ptrdiff_t Row::filled() const {
  return std::ranges::count_if(cells, std::not_fn(&std::string::empty));
}

std::string decoded(const std::string& bytes) {
  std::string text = from_utf16(bytes);
  if (text.starts_with("PK\3\4")) throw UsageError("it is a workbook; save the sheet as CSV");
  if (contains(text, '\0')) throw UsageError("it is not text; save it as UTF-8");
  text = from_windows(std::move(text));
  for (const char* unseen : {"\ufeff", "\u200b", "\x1a"}) text = replaced(text, unseen, "");
  for (const char* space : {"\u00a0", "\u202f"}) text = replaced(text, space, " ");
  return replaced(replaced(replaced(text, "\u2212", "-"), "\r\n", "\n"), "\r", "\n");
}

std::vector<Row> rows_of(std::string_view text, char separator) {
  std::vector<Row> rows;
  for (std::size_t at = 0, line = 1; at < text.size(); ++at, ++line) {
    const std::size_t start = at;
    Row row{fmt::format("line {}", line), {cell_at(text, at, separator)}};
    while (at < text.size() && text[at] != '\n')
      row.cells.push_back(cell_at(text, ++at, separator));
    line += std::ranges::count(text.substr(start, at - start), '\n');
    if (row.filled() > 0 && !row.cells[0].starts_with("# ")) rows.push_back(std::move(row));
  }
  return rows;
}

std::optional<Number> number_in(std::string_view cell) {
  if (cell.size() > 64) return {};
  // A spreadsheet marks text with an apostrophe.
  std::string text = trimmed(std::string(cell), " '");
  Number number{.is_percent = text.ends_with('%')};
  if (number.is_percent) text = trimmed(text.substr(0, text.size() - 1), " ");
  const bool is_negative = text.starts_with('-');
  if (is_negative || text.starts_with('+')) text.erase(0, 1);
  const std::size_t last = text.find_last_of(".,");
  if (last != std::string::npos) {
    number.mark = text[last];
    number.may_group = is_grouped(text, number.mark);
    text[last] = '.';
  }
  const std::string whole = text.substr(0, last);
  for (const char mark : {',', '.', ' ', '\''}) {
    if (mark == number.mark || !is_grouped(whole, mark)) continue;
    text = replaced(whole, std::string(1, mark), "") + text.substr(whole.size());
    number.may_group = false;
  }
  // Dividing by 100 would round twice.
  const bool shifts = number.is_percent && text.find_first_of("eE") == std::string::npos;
  if (shifts) text += "e-2";
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number.value);
  if (error != std::errc() || end != text.data() + text.size() || text.starts_with('-') ||
      !std::isfinite(number.value))
    return {};
  if (number.is_percent && !shifts) number.value /= 100;
  if (is_negative) number.value = -number.value;
  return number;
}

}  // namespace opdiff::quality
