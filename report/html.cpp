#include <opdiff/report/html.h>

#include <opdiff/report/drawing.h>
#include <opdiff/report/text.h>

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace opdiff {
namespace {

constexpr auto style = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 1020px; margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { margin: 0 } h2 { font-size: 18px; margin: 0 0 4px } h4 { margin: 0 0 4px; font-size: 14px }
.passed { color: #1a7f37 } .failed { color: #c1272d } .unjudged { color: #9a6700 }
article { border: 1px solid #d0d7de; border-radius: 6px; padding: 14px 16px; margin: 16px 0 }
.cause { font-size: 17px; margin: 4px 0 8px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 14px; margin: 8px 0 } dd { margin: 0 }
dt, figcaption, .aside { color: #57606a; font-size: 13px }
code, pre { font: 13px/1.7 ui-monospace, monospace; white-space: pre-wrap }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 18px; margin-top: 14px }
figure { margin: 0 } svg { width: 100%; shape-rendering: crispEdges } text { font-size: 12px; fill: #57606a; text-anchor: middle }
table { border-collapse: collapse; width: 100% } th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #d0d7de; vertical-align: top }
)";

std::string title_of(const Section& section) {
  return fmt::format("{}: {} on {}", section.target, section.op, section.path);
}

void add_figures(pugi::xml_node article, const Illustration& drawn) {
  if (!drawn.case_text.empty()) {
    const pugi::xml_node figures = add_element(article, "div", "", "figures");
    draw_error_map(figures, drawn.errors, drawn.peak_limit);
    draw_histogram(figures, drawn.histogram, drawn.peak_limit);
    add_element(article, "code", drawn.case_text, "aside");
  }
  if (drawn.probe_text.empty()) return;
  const pugi::xml_node figures = add_element(article, "div", "", "figures");
  draw_values(figures, drawn.expected, drawn.observed, false);
  draw_values(figures, drawn.observed, drawn.expected, true);
  add_element(article, "code", drawn.probe_text, "aside");
}

void add_cause(pugi::xml_node body, const Report& report, const Section& section,
               const Cause& cause) {
  const pugi::xml_node article = add_element(body, "article");
  add_element(article, "h2", title_of(section));
  pugi::xml_node line = add_element(article, "p", "", "cause");
  add_element(line, "strong", std::string(name_of(cause.finding.kind)) + ": ", "failed");
  add_element(line, "span", cause.finding.message);
  const pugi::xml_node facts = add_element(article, "dl");
  const auto add_fact = [&](const std::string& name, const std::string& value) {
    if (value.empty()) return;
    add_element(facts, "dt", name);
    add_element(add_element(facts, "dd"), "code", value);
  };
  add_fact("breaks",
           fmt::format("{} of {}", cause.cases, counted(std::ssize(section.results), "case")));
  add_fact("right if declared with", cause.advice);
  add_fact("fails only when", cause.trigger);
  add_fact("smallest failing case", cause.smallest);
  add_fact("reproduce", reproduce_line(report, section, cause.case_text));
  for (const auto& [name, value] : cause.details) add_fact(name, value);
  add_figures(article, cause.illustration);
  if (cause.finding.cluster.empty()) return;
  const pugi::xml_node more = add_element(article, "details");
  add_element(more, "summary", "The wrong elements");
  add_element(more, "pre", finding_text(cause.finding, ""));
}

void add_table(pugi::xml_node body, const Report& report) {
  add_element(body, "h2", "What was judged");
  const pugi::xml_node table = add_element(body, "table");
  const pugi::xml_node head = add_element(table, "tr");
  for (const char* name : {"kernel", "verdict", "passed", "failed", "notes"})
    add_element(head, "th", name);
  for (const Section& section : report.sections) {
    const pugi::xml_node row = add_element(table, "tr");
    const std::string verdict(name_of(section.verdict));
    add_element(row, "td", title_of(section));
    add_element(row, "td", verdict, verdict.c_str());
    for (const Status status : {Status::passed, Status::failed})
      add_element(row, "td", fmt::to_string(section.count(status)));
    const pugi::xml_node notes = add_element(row, "td", "", "aside");
    if (const std::optional<Invariance>& invariance = section.invariance)
      add_element(notes, "div", invariance->summary());
    for (const std::string& gap : section.not_covered)
      add_element(notes, "div", "not covered: " + gap);
  }
  for (const std::string& gap : report.not_covered)
    add_element(body, "p", "not covered: " + gap, "aside");
}

}  // namespace

std::string to_html(const Report& report) {
  const std::string verdict(name_of(report.verdict()));
  const std::string headline =
      "opdiff: " + (report.verdict() == Verdict::unjudged ? "could not judge" : verdict);
  pugi::xml_document page;
  add_element(page, "title", headline);
  add_element(page, "style", style);
  const pugi::xml_node body = add_element(page, "body");
  add_element(body, "h1", headline, verdict.c_str());
  add_element(
      body, "div",
      fmt::format("{} failed and {} passed. opdiff {}{}",
                  counted(report.count(Status::failed), "case"), report.count(Status::passed),
                  report.identity.version, report.tier.empty() ? "" : ", " + report.tier + " tier"),
      "aside");
  if (report.verdict() == Verdict::unjudged) add_element(body, "p", report.cause(), "cause");
  for (const Section& section : report.sections) {
    for (const Cause& cause : section.causes) add_cause(body, report, section, cause);
  }
  add_table(body, report);

  std::ostringstream text;
  text
      << R"(<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">)";
  page.save(text, "",
            pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags);
  return text.str() + "</html>\n";
}

}  // namespace opdiff
