// Finds a table in text: its separator, and its header under any titles.
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/quality/scores.h>

#include <fnmatch.h>
#include <map>

namespace opdiff::quality {
namespace {

bool has_number(const Row& row) { return std::ranges::any_of(row.cells, is_number); }

/// As under the header of a Markdown table.
bool is_rule(const Row& row) {
  return std::ranges::all_of(row.cells, [](const std::string& cell) {
    return cell.empty() || (cell.size() > 1 && cell.find_first_not_of("-:=") == std::string::npos);
  });
}

bool is_units(const Row& row) {
  return std::ranges::all_of(row.cells, [](const std::string& cell) {
    return cell.empty() || cell == "%" || cell == "-" || cell[0] == '(' || cell[0] == '[';
  });
}

bool is_known_heading(const std::string& cell) {
  const std::string name = plain_name(cell);
  return !name.empty() && (role_of(name) != Role::other || side_of(name) != Side::unstated ||
                           direction_of(name) != Better::unknown);
}

/// A first run that gave no score must not be taken for the header.
bool has_broken_score(const Row& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) {
    constexpr const char* pattern =
        "@(nan|?(-)inf*(inity)|n/"
        "a|na|null|none|fail*|timeout|oom|-|#[a-z]*|*[0-9][.,][0-9]*|*\uff0e*)";
    return cell.size() < 40 && fnmatch(pattern, lower_case(cell).c_str(), FNM_EXTMATCH) == 0;
  });
}

/// The rows from the one at `place` on, or from the header that it turns out to stand under.
std::vector<Row> starting_at(std::vector<Row> rows, std::size_t place) {
  while (place > 0 && has_broken_score(rows[place]) && !has_number(rows[place - 1]) &&
         rows[place - 1].filled() >= rows[place].filled())
    --place;
  rows.erase(rows.begin(), rows.begin() + static_cast<std::ptrdiff_t>(place));
  return rows;
}

/// A row of units becomes part of the headings above it.
void fold_units(std::vector<Row>& rows) {
  const auto units = std::ranges::find_if(rows, is_units);
  if (units == rows.end() || units == rows.begin() || has_number(*(units - 1))) return;
  std::vector<std::string>& headings = (units - 1)->cells;
  if (headings.size() != units->cells.size() || units->cells == std::vector<std::string>{"-"})
    return;
  for (std::size_t i = 0; i < headings.size(); ++i)
    headings[i] += contains(units->cells[i], '%') ? " %" : "";
  rows.erase(units);
}

/// The rows from the header on, or none. A title has fewer cells than the rows under it.
std::vector<Row> from_header(std::vector<Row> rows, char separator) {
  // lm-evaluation-harness prints its groups again, in a second table.
  auto rule = std::ranges::find_if(rows, is_rule);
  if (rule != rows.end()) rule = std::find_if(rule + 1, rows.end(), is_rule);
  if (separator == '|' && rule != rows.end() && contains((rule - 1)->cells, "Groups"))
    rows.erase(rule - 1, rows.end());
  std::erase_if(rows, is_rule);
  fold_units(rows);
  std::map<std::ptrdiff_t, int> widths;
  for (const Row& row : rows) widths[row.filled()] += has_number(row) ? 1 : 0;
  const auto usual = std::ranges::max_element(
      widths, {}, [](const auto& pair) { return std::pair(pair.second, pair.first); });
  const std::ptrdiff_t width = usual == widths.end() ? 0 : usual->first;
  const std::ptrdiff_t least = width == 1 ? 1 : std::max<std::ptrdiff_t>(2, width / 2);
  std::size_t header = 0;
  std::ptrdiff_t best = -1;
  for (std::size_t i = 0; i + 1 < rows.size(); ++i) {
    const Row& row = rows[i];
    if (is_number(row.cells[0]) || (has_number(row) && row.filled() >= width && width > 2)) break;
    const bool is_parted = separator == '\n' || row.cells.size() > 1;
    const bool is_wide = row.filled() >= least || (width == 2 && row.cells[0].empty());
    if (!is_parted || !is_wide || has_number(row) || !has_number(rows[i + 1])) continue;
    // A title may have a number under it too.
    const std::ptrdiff_t merit =
        has_broken_score(row)
            ? 0
            : std::ranges::count_if(row.cells, is_known_heading) + (row.filled() >= width ? 1 : 0);
    if (merit > best) std::tie(header, best) = std::pair(i, merit);
  }
  return best < 0 ? std::vector<Row>() : starting_at(std::move(rows), header);
}

/// Numbers alone, on one line or one to a line, as a table.
std::vector<Row> bare_numbers(const std::string& text) {
  std::vector<Row> rows = {{"", {"value"}}};
  const std::vector<Row> lines = rows_of(text, '\n');
  for (const Row& line : lines) {
    const std::string& all = line.cells[0];
    const bool is_list = lines.size() == 1 && !is_number(all);
    const char* in_list = contains(all, '.') ? " \t;," : " \t;";
    for (const std::string& cell : split(all, is_list ? in_list : ";\t"))
      rows.push_back({line.place, {cell}});
  }
  const bool is_whole = lines.size() == 1 || rows.size() == lines.size() + 1;
  return is_whole && rows.size() > 1 && has_number(rows[1]) ? rows : std::vector<Row>();
}

}  // namespace

Scores table_scores(const std::string& text) {
  if (text.size() > std::size_t{1} << 21) throw UsageError("a table is over the limit of 2 MiB");
  if (std::vector<Row> rows = bare_numbers(text); !rows.empty())
    return table_scores(std::move(rows), {}, '\n');
  // A comma comes late, since it may be a decimal mark. The last stands for a single column.
  for (const char separator : {'\t', ';', '|', ',', '\n'}) {
    if (separator != '\n' && !contains(text, separator)) continue;
    if (std::vector<Row> rows = from_header(rows_of(text, separator), separator); !rows.empty())
      return table_scores(std::move(rows), {}, separator);
  }
  return {};
}

}  // namespace opdiff::quality
