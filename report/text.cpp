#include <opdiff/report/text.h>

#include <fmt/color.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace opdiff {
namespace {

std::string paint(std::string_view text, fmt::text_style style, Colour colour) {
  return colour == Colour::on ? fmt::format(style, "{}", text) : std::string(text);
}

std::string paint(std::string_view text, Verdict verdict, Colour colour) {
  constexpr std::array colours = {fmt::terminal_color::green, fmt::terminal_color::red,
                                  fmt::terminal_color::yellow};
  return paint(text, fmt::fg(colours.at(static_cast<std::size_t>(verdict))) | fmt::emphasis::bold,
               colour);
}

/// As in "410 passed, 2 mistrusted".
template <class Count>
std::string tally(const Count& count) {
  std::vector<std::string> parts;
  for (const Status status :
       {Status::failed, Status::passed, Status::mistrusted, Status::unsupported}) {
    if (count(status) > 0) parts.push_back(fmt::format("{} {}", count(status), name_of(status)));
  }
  return parts.empty() ? "no cases" : fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

std::string shell_word(std::string_view text) {
  constexpr std::string_view safe =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:./";
  if (!text.empty() && text.find_first_not_of(safe) == std::string_view::npos)
    return std::string(text);
  std::string word = "'";
  for (const char character : text) word += character == '\'' ? "'\\''" : std::string(1, character);
  return word + "'";
}

std::string mark_of(Verdict verdict, Colour colour) {
  constexpr std::array marks = {"PASS", "FAIL", "SKIP"};
  return paint(marks.at(static_cast<std::size_t>(verdict)), verdict, colour);
}

std::string verdict_line(Verdict verdict, std::string_view summary, Colour colour) {
  constexpr std::array words = {"PASSED", "FAILED", "COULD NOT JUDGE"};
  return fmt::format("{}: {}\n",
                     paint(words.at(static_cast<std::size_t>(verdict)), verdict, colour), summary);
}

std::string reproduce_line(const Report& report, const Section& section,
                           std::string_view case_text) {
  if (report.reproduce) {
    std::string line = *report.reproduce;
    const std::size_t place = line.rfind("{}");
    return place == std::string::npos ? line : line.replace(place, 2, shell_word(case_text));
  }
  std::string options;
  for (const std::string& word : section.options) options += shell_word(word) + ' ';
  return fmt::format("{} run --target {} {}--case {}", shell_word(report.program),
                     shell_word(section.target), options, shell_word(case_text));
}

std::string finding_text(const Finding& finding, std::string_view indent) {
  std::string text = fmt::format("{}{}: {}\n", indent, name_of(finding.kind), finding.message);
  if (!finding.cluster.empty()) text += fmt::format("{}  wrong: {}\n", indent, finding.cluster);
  for (const WrongElement& element : finding.worst) {
    std::vector<std::string> indices;
    indices.reserve(element.index.size());
    for (std::size_t axis = 0; axis < element.index.size(); ++axis) {
      indices.push_back(fmt::format("{}={}", finding.axes[axis], element.index[axis]));
    }
    text += fmt::format("{}  {}[{}] = {:.8g}, expected {:.8g} (abs {:.2g}, rel {:.2g})\n", indent,
                        finding.tensor, fmt::join(indices, ", "), element.observed,
                        element.expected, element.absolute_error, element.relative_error);
  }
  return text;
}

std::string section_text(const Report& report, const Section& section, Colour colour) {
  constexpr std::string_view indent = "      ";
  std::string details = fmt::format("{:.2f} s", section.seconds);
  if (section.verdict == Verdict::passed && section.closest_share() > 0) {
    details = fmt::format("closest {:.2f} of a limit, {}", section.closest_share(), details);
  }
  std::string text = fmt::format(
      "{}  {:<7} {:<12} {:<10} {}  {}\n", mark_of(section.verdict, colour), section.target,
      section.op, section.path, tally([&](Status status) { return section.count(status); }),
      paint("(" + details + ")", fmt::emphasis::faint, colour));

  // One fault tends to break many checks; after the most likely account, the rest get a line each.
  const auto aside = [&](const std::string& line) {
    text += paint(fmt::format("{}{}", indent, line), fmt::emphasis::faint, colour) + '\n';
  };
  for (std::size_t i = 0; i < section.causes.size(); ++i) {
    const Cause& cause = section.causes[i];
    const std::string again = reproduce_line(report, section, cause.case_text);
    if (i == 0) {
      text += finding_text(cause.finding, indent);
      if (!cause.advice.empty())
        text += fmt::format("{}  it is right if declared with {}\n", indent, cause.advice);
      if (!cause.trigger.empty())
        text += fmt::format("{}  fails only when {}\n", indent, cause.trigger);
      if (!cause.smallest.empty())
        text += fmt::format("{}  smallest failing case: {}\n", indent, cause.smallest);
      for (const auto& [name, value] : cause.details)
        text += fmt::format("{}  {}: {}\n", indent, name, value);
      if (!again.empty()) text += fmt::format("{}  reproduce: {}\n", indent, again);
      continue;
    }
    if (i == 1) aside("further findings, which may have the same cause:");
    aside(fmt::format("  {} in {}: {}", name_of(cause.finding.kind), counted(cause.cases, "case"),
                      again.empty() ? cause.finding.message : again));
  }
  if (section.invariance) text += fmt::format("{}{}\n", indent, section.invariance->summary());
  if (section.distance) text += fmt::format("{}{}\n", indent, section.distance->summary());
  for (const std::string& gap : section.not_covered) aside("not covered: " + gap);
  return text;
}

std::string summary_text(const Report& report, Colour colour) {
  std::string text = "\n";
  for (const std::string& gap : report.not_covered) text += fmt::format("not covered: {}\n", gap);
  if (report.shard)
    text += fmt::format("this is shard {} alone; opdiff merge gives the verdict\n",
                        report.shard->text());
  double seconds = 0;
  for (const Section& section : report.sections) seconds += section.seconds;
  const auto count = [&](Status status) { return report.count(status); };
  return text + verdict_line(report.verdict(),
                             fmt::format("{}, in {:.1f} s", tally(count), seconds), colour);
}

std::string to_text(const Report& report) {
  std::string text;
  for (const Section& section : report.sections) text += section_text(report, section, Colour::off);
  return text + summary_text(report, Colour::off).substr(1);
}

std::string progress_text(std::string_view label, Index done, Index total) {
  constexpr Index width = 24;
  const Index filled = width * done / std::max<Index>(total, 1);
  return fmt::format("[{:#<{}}{:<{}}] {}/{} {:.36}", "", filled, "", width - filled, done, total,
                     label);
}

}  // namespace opdiff
