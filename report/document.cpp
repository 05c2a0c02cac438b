#include <opdiff/report/document.h>

#include <opdiff/core/lists.h>
#include <opdiff/report/drawing.h>
#include <opdiff/report/page.h>

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace opdiff {
namespace {

std::string table_text(const Table& table) {
  std::vector<std::vector<std::string>> rows = table.rows;
  if (rows.empty()) return "";
  rows.insert(rows.begin(), table.columns);
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text += fmt::format("  {:<{}}", row[i], i + 1 < row.size() ? widths[i] : 1);
    text += '\n';
  }
  return text;
}

std::string part_text(const Part& part, Colour colour) {
  std::string text;
  for (const Check& check : part.checks) {
    if (part.is_long && check.verdict == Verdict::passed && !check.is_notable) continue;
    std::string lines =
        fmt::format("{}{}{}\n", check.name, check.message.empty() ? "" : ": ", check.message);
    for (const std::string& line : split(check.detail, "\n"))
      lines += fmt::format("        {}\n", line);
    text += fmt::format("{}{} {}", mark_of(check.verdict, colour), check.is_notable ? '!' : ' ',
                        printable(lines));
  }
  if (part.is_long && text.empty()) return "";
  std::string before = part.heading.empty() ? "" : part.heading + '\n';
  for (const std::string& paragraph : part.paragraphs) before += fmt::format("  {}\n", paragraph);
  Table facts;
  for (const auto& [name, value] : part.facts) facts.rows.push_back({name, value});
  const std::string after = table_text(facts).erase(0, 1) + table_text(part.table);
  return printable(before) + text + (part.is_long ? "" : printable(after)) + '\n';
}

void add_part(pugi::xml_node section, const Part& part) {
  if (!part.heading.empty()) add_element(section, "h2", part.heading);
  for (const std::string& paragraph : part.paragraphs) add_element(section, "p", paragraph);
  for (const Check& check : part.checks) {
    const pugi::xml_node line =
        add_element(section, "div", "", check.is_notable ? "check notable" : "check");
    add_element(line, "strong", mark_of(check.verdict, Colour::off) + ' ',
                std::string(name_of(check.verdict)).c_str());
    add_element(line, "strong", check.name);
    if (!check.message.empty()) add_element(line, "span", ": " + check.message);
    if (!check.detail.empty()) add_element(line, "pre", check.detail);
  }
  if (!part.facts.empty()) add_facts(section, part.facts);
  if (!part.table.rows.empty()) {
    const pugi::xml_node table = add_element(section, "table");
    const pugi::xml_node head = add_element(table, "tr");
    for (const std::string& column : part.table.columns) add_element(head, "th", column);
    for (const auto& cells : part.table.rows) {
      const pugi::xml_node row = add_element(table, "tr");
      for (const std::string& cell : cells) add_element(row, "td", cell);
    }
  }
  if (part.plots.empty()) return;
  const pugi::xml_node figures = add_element(section, "div", "", "figures");
  for (const Plot& plot : part.plots) draw_plot(figures, plot);
}

void add_suite(pugi::xml_node root, const std::string& name, const std::vector<Check>& checks) {
  pugi::xml_node suite = root.append_child("testsuite");
  suite.append_attribute("name") = printable(name).c_str();
  suite.append_attribute("tests") = checks.size();
  suite.append_attribute("failures") = std::ranges::count(checks, Verdict::failed, &Check::verdict);
  suite.append_attribute("errors") = std::ranges::count(checks, Verdict::unjudged, &Check::verdict);
  for (const Check& check : checks) {
    pugi::xml_node test = suite.append_child("testcase");
    test.append_attribute("classname") = printable(name).c_str();
    test.append_attribute("name") = printable(check.name).c_str();
    if (check.verdict == Verdict::passed) {
      add_element(test, "system-out",
                  check.detail.empty() ? check.message : check.message + '\n' + check.detail);
      continue;
    }
    add_element(test, check.verdict == Verdict::failed ? "failure" : "error", check.detail)
        .append_attribute("message") = printable(check.message).c_str();
  }
}

}  // namespace

std::string to_text(const Document& document, Colour colour) {
  std::string text;
  for (const Part& part : document.parts) text += part_text(part, colour);
  return text + verdict_line(document.verdict, printable(document.summary), colour);
}

std::string to_junit(const Document& document) {
  pugi::xml_document xml;
  pugi::xml_node root = xml.append_child("testsuites");
  root.append_attribute("name") = document.title.c_str();
  for (const Part& part : document.parts) {
    if (!part.checks.empty())
      add_suite(root, part.heading.empty() ? document.title : part.heading, part.checks);
  }
  // So that a CI job has the verdict, even where no check gave it.
  add_suite(root, document.title, {{"verdict", document.verdict, document.summary}});
  std::ostringstream text;
  xml.save(text, "  ");
  return text.str();
}

std::string to_html(const Document& document) {
  pugi::xml_document page;
  const pugi::xml_node body = start_page(page, document.title, document.verdict);
  add_element(body, "p", document.summary, "cause");
  for (const Part& part : document.parts) add_part(add_element(body, "section"), part);
  return page_text(page);
}

}  // namespace opdiff
