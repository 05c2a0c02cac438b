#include <opdiff/jobs/gate/diff.h>

#include <opdiff/core/finding.h>
#include <opdiff/jobs/gate/text.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff::gate {
namespace {

using Lines = std::vector<std::string_view>;

/// Each with its line end.
Lines lines_of(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

/// One of ' ', '-' and '+' for each step from the old lines to the new. Past the first 1000 lines
/// from where they part, lines are only compared in pairs.
std::string steps_between(const Lines& old, const Lines& now) {
  const std::size_t start = std::ranges::mismatch(old, now).in1 - old.begin();
  const std::size_t rows = std::min<std::size_t>(old.size() - start, 1000);
  const std::size_t columns = std::min<std::size_t>(now.size() - start, 1000);
  std::vector common(rows + 2, std::vector<int>(columns + 2));
  for (std::size_t i = rows; i-- > 0;) {
    for (std::size_t j = columns; j-- > 0;) {
      common[i][j] = old[start + i] == now[start + j]
                         ? common[i + 1][j + 1] + 1
                         : std::max(common[i + 1][j], common[i][j + 1]);
    }
  }
  std::string steps(start, ' ');
  for (std::size_t i = 0, j = 0; start + i < old.size() || start + j < now.size();) {
    char step = start + i == old.size() ? '+' : '-';
    if (start + i < old.size() && start + j < now.size()) {
      // Where it makes no odds they take turns, so that a short diff shows both sides.
      const int gain = i < rows && j < columns ? common[i][j + 1] - common[i + 1][j] : 0;
      if (gain > 0 || (gain == 0 && steps.ends_with('-'))) step = '+';
      if (old[start + i] == now[start + j]) step = ' ';
    }
    steps += step;
    i += static_cast<std::size_t>(step != '+');
    j += static_cast<std::size_t>(step != '-');
  }
  return steps;
}

/// A long line is shown from shortly before where it parts from `other`.
std::string shown(char step, std::string_view line, std::string_view other) {
  constexpr std::size_t width = 200;
  const bool is_ended = line.ends_with('\n');
  const std::size_t same = std::ranges::mismatch(line, other).in1 - line.begin();
  const std::size_t skipped =
      step != ' ' && same > width - 40 && same < line.size() + other.size() - same
          ? shortened(line, same - 40).size() - 3
          : 0;
  line = line.substr(skipped, line.size() - skipped - static_cast<std::size_t>(is_ended));
  return fmt::format("{}{}{}{}\n", step, skipped > 0 ? "..." : "",
                     replaced(shortened(line, width), "\r", "\\r"),
                     !is_ended && other.ends_with('\n') ? " [no line end]" : "");
}

std::string text_diff(std::string_view before, std::string_view after) {
  constexpr int most_lines = 24;
  const Lines old = lines_of(before);
  const Lines now = lines_of(after);
  const std::string steps = steps_between(old, now);
  const auto line_at = [](const Lines& lines, std::size_t i) {
    return i < lines.size() ? lines[i] : std::string_view();
  };
  std::string text;
  int count = 0;
  Index left_out = 0;
  bool is_apart = true;
  for (std::size_t k = 0, i = 0, j = 0; k < steps.size(); ++k) {
    const char step = steps[k];
    const bool is_near =
        steps.substr(k - std::min<std::size_t>(k, 1), k == 0 ? 2 : 3).find_first_not_of(' ') !=
        std::string::npos;
    if (is_near && count++ < most_lines) {
      if (is_apart) text += fmt::format("@@ line {}\n", i + 1);
      text += step == '+' ? shown(step, now[j], line_at(old, i - 1))
                          : shown(step, old[i], line_at(now, j));
    } else {
      left_out += static_cast<Index>(step != ' ');
    }
    is_apart = !is_near;
    i += static_cast<std::size_t>(step != '+');
    j += static_cast<std::size_t>(step != '-');
  }
  return left_out > 0 ? text + fmt::format("and {} more\n", counted(left_out, "line")) : text;
}

}  // namespace

std::string diff_of(const Content& before, const Content& after) {
  std::string text = fmt::format("{}: {:.12} -> {:.12}", after.name, before.hash, after.hash);
  if (before.size != after.size) text += fmt::format(", {} -> {} bytes", before.size, after.size);
  if (!before.bytes || !after.bytes) return text + '\n';
  const std::string& old = *before.bytes;
  const std::string& now = *after.bytes;
  if (is_text(old) && is_text(now)) return text + '\n' + text_diff(old, now);
  Index count = 0;
  for (std::size_t i = 0; i < std::min(old.size(), now.size()); ++i)
    count += static_cast<Index>(old[i] != now[i]);
  return text + fmt::format("; they part at offset {}, with {} changed\n",
                            std::ranges::mismatch(old, now).in1 - old.begin(),
                            counted(count, "byte"));
}

}  // namespace opdiff::gate
