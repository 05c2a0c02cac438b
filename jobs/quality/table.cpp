// Scores in a table: a row or a column for each repeat, or a row for each score.
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/quality/scores.h>

#include <fmt/format.h>

#include <set>
#include <span>

namespace opdiff::quality {
namespace {

struct Column {
  std::size_t place;
  std::string heading;
  Role role;
  bool holds_scores = false;
  bool holds_sides = false;
};

class Table {
 public:
  Table(std::vector<Row> rows, char separator) : header_(rows[0]), separator_(separator) {
    const std::size_t width = header_.cells.size();
    require_few(width * rows.size());
    for (Row& row : std::span(rows).subspan(1)) {
      while (row.cells.size() > width && row.cells.back().empty()) row.cells.pop_back();
      if (row.cells == header_.cells || is_remark(row)) continue;
      if (row.cells.size() > width) {
        throw UsageError(fmt::format("{} has {} cells, and the header {}{}", row.place,
                                     row.cells.size(), width,
                                     separator == ',' ? "; a decimal comma needs quotes" : ""));
      }
      row.cells.resize(width);
      rows_.push_back(std::move(row));
    }
    std::set<std::string> headings;
    for (std::size_t i = 0; i < width; ++i) {
      const Column& column = columns_.emplace_back(column_at(i));
      if (column.holds_scores && column.role == Role::other &&
          !headings.insert(column.heading).second)
        throw UsageError(fmt::format("two columns are called '{:.80}'", column.heading));
    }
    settle_roles();
  }

  Scores scores(const Score& start) {
    Scores all;
    std::set<std::string> runs;
    for (const Column& column : columns_) {
      if (column.role == Role::run) require_runs_alike(column);
    }
    std::vector<std::string> above(columns_.size());
    for (const Row& row : rows_) {
      Score common = start;
      std::string run;
      for (const Column& column : columns_) {
        const std::string& cell = row.cells[column.place];
        // Merged cells are saved as one value and then blanks.
        if (!cell.empty()) above[column.place] = cell;
        if (column.role <= Role::filter) common.name = joined(common.name, above[column.place]);
        if (column.holds_sides) common.side = side_of(plain_name(above[column.place]));
        if (column.role == Role::run && !cell.empty()) run += cell + ' ';
      }
      const bool names_runs = contains(columns_, Role::run, &Column::role);
      if (names_runs && run.empty() &&
          std::ranges::any_of(row.cells, names_a_statistic, plain_name))
        continue;
      if (names_runs && run.empty())
        throw UsageError(fmt::format("{} names no run; if it is a mean, label it so", row.place));
      if (names_runs &&
          !runs.insert(fmt::format("{} {} {}", run, common.name, static_cast<int>(common.side)))
               .second)
        throw UsageError(fmt::format("{} has run {:.80}a second time", row.place, run));
      for (const Column& column : columns_) {
        if (column.holds_scores && !row.cells[column.place].empty())
          all.push_back(score_at(row, column, common));
      }
    }
    return all;
  }

 private:
  /// A footnote, or a mean or the like under the repeats.
  [[nodiscard]] bool is_remark(const Row& row) const {
    const auto first = std::ranges::find_if(row.cells, std::not_fn(&std::string::empty));
    if (first == row.cells.end()) return true;
    const std::size_t place = first - row.cells.begin();
    const Role above =
        place < header_.cells.size() ? role_of(plain_name(header_.cells[place])) : Role::remark;
    const std::string label = plain_name(*first);
    if (row.filled() == 1 && !is_number(*first) && header_.filled() > 1)
      return above <= Role::remark || (place == 0 && contains(*first, ' '));
    if (label.ends_with("total") && role_of(label) == Role::summary) return true;
    return above > Role::filter && names_a_statistic(label);
  }

  /// Among runs that are numbered, a label with no number is some statistic in other words.
  void require_runs_alike(const Column& column) const {
    const auto is_numbered = [&](const Row& row) {
      const std::string& cell = row.cells[column.place];
      return cell.substr(0, cell.find('(')).find_first_of("0123456789") != std::string::npos;
    };
    if (2 * std::ranges::count_if(rows_, is_numbered) < std::ssize(rows_)) return;
    for (const Row& row : rows_) {
      if (is_numbered(row) || row.cells[column.place].empty()) continue;
      throw UsageError(fmt::format(
          "{}: '{:.80}' is not numbered as the other runs are; number it, or remove the row",
          row.place, row.cells[column.place]));
    }
  }

  [[nodiscard]] Column column_at(std::size_t place) const {
    const std::string heading = plain_name(header_.cells[place]);
    Column column{place, heading, role_of(heading)};
    std::set<std::string> values;
    std::size_t count = 0;
    for (const Row& row : rows_) {
      if (row.cells[place].empty()) continue;
      values.insert(plain_name(row.cells[place]));
      column.holds_scores = column.holds_scores || is_number(row.cells[place]);
      ++count;
    }
    column.holds_sides = count > 0 && std::ranges::all_of(values, [](const std::string& value) {
                           return side_of(value) != Side::unstated;
                         });
    if (count == 0 || column.holds_sides) column.role = Role::remark;
    const bool is_named_for_scores =
        direction_of(heading) != Better::unknown || side_of(heading) != Side::unstated;
    column.holds_scores =
        column.role == Role::value ||
        (column.role == Role::other && (column.holds_scores || is_named_for_scores));
    // Other text sorts the rows into metrics, unless it is the same in all, or a row's own remark.
    const bool is_text = column.role == Role::other && !column.holds_scores;
    if (is_text || (heading.empty() && place == 0 && count > 0 && !column.holds_sides &&
                    !is_number(rows_[0].cells[0]))) {
      const bool is_label = values.size() == count && place > 0;
      column.role = values.size() == 1 || is_label ? Role::remark : Role::task;
      if (std::ranges::all_of(values,
                              [](const auto& value) { return role_of(value) == Role::value; }))
        column.role = Role::run;
    }
    return column;
  }

  void settle_roles() {
    std::ranges::sort(columns_, {},
                      [](const Column& each) { return std::pair(each.role, each.place); });
    for (const Column& column : columns_) {
      for (const Row& row : rows_) {
        const std::optional<Number> number = number_in(row.cells[column.place]);
        if (column.holds_scores && number && number->mark != 0 && !number->may_group)
          marks_.insert(number->mark);
      }
    }
    // Where semicolons part the cells, the decimal mark is a comma unless the file shows otherwise.
    if (marks_.empty() && separator_ != ';') marks_.insert('.');
  }

  [[nodiscard]] Score score_at(const Row& row, const Column& column, Score score) const {
    const std::string& cell = row.cells[column.place];
    const Side side = side_of(column.heading);
    if (side != Side::unstated) score.side = side;
    if (side == Side::unstated && column.role != Role::value)
      score.name = joined(score.name, column.heading);
    if (column.heading.starts_with("score") && direction_of(score.name) == Better::unknown &&
        !mentions_a_loss(score.name))
      score.better = Better::higher;
    const std::optional<Number> number = number_in(cell);
    if (!number) {
      score.problem = fmt::format("{}: '{:.80}' is not a score", row.place, cell);
    } else if (number->may_group && !marks_.contains(number->mark) &&
               (!marks_.empty() || number->mark == ',')) {
      score.problem = fmt::format(
          "{}: the mark in '{}' may be for decimals or for thousands; write it as {}", row.place,
          cell, marks_.contains(',') ? "the other cells are" : "1.234 or 1234");
    } else {
      const bool is_percent = contains(header_.cells[column.place], '%') && !number->is_percent;
      score.value = is_percent ? number_in(cell + '%').value_or(*number).value : number->value;
    }
    return score;
  }

  Row header_;
  char separator_;
  std::vector<Row> rows_;
  std::vector<Column> columns_;  ///< in the order of their roles
  std::set<char> marks_;         ///< that some score shows to be decimal
};

}  // namespace

void require_few(std::size_t cells) {
  if (cells > 200'000) throw UsageError("it is over the limit of 200,000 cells");
}

Scores table_scores(std::vector<Row> rows, const Score& start, char separator) {
  // A heading is read again for each row. What is cut is a remark, or is refused as a name.
  for (Row& row : rows) {
    for (std::string& cell : row.cells) cell.resize(std::min(cell.size(), longest_name + 1));
  }
  return Table(std::move(rows), separator).scores(start);
}

}  // namespace opdiff::quality
