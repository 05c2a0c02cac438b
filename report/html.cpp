#include <opdiff/report/html.h>

#include <opdiff/identity/identity.h>
#include <opdiff/report/drawing.h>
#include <opdiff/report/page.h>
#include <opdiff/report/text.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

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
  add_facts(article, {{"breaks", fmt::format("{} of {}", cause.cases,
                                             counted(std::ssize(section.results), "case"))},
                      {"right if declared with", cause.advice},
                      {"fails only when", cause.trigger},
                      {"smallest failing case", cause.smallest},
                      {"reproduce", reproduce_line(report, section, cause.case_text)}});
  add_facts(article, cause.details);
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
    if (const std::optional<Distance>& distance = section.distance)
      add_element(notes, "div", distance->summary());
    for (const std::string& gap : section.not_covered)
      add_element(notes, "div", "not covered: " + gap);
  }
  for (const std::string& gap : report.not_covered)
    add_element(body, "p", "not covered: " + gap, "aside");
}

void add_identity(pugi::xml_node body, const Report& report) {
  const pugi::xml_node more = add_element(body, "details");
  add_element(more, "summary", "What ran");
  add_facts(more, facts_of(report.identity));
  for (auto section = report.sections.begin(); section != report.sections.end(); ++section) {
    if (section + 1 != report.sections.end() && section[1].target == section->target) continue;
    add_element(more, "h4", section->target);
    add_facts(more, facts_of(*section));
  }
}

}  // namespace

std::string to_html(const Report& report) {
  pugi::xml_document page;
  const pugi::xml_node body = start_page(page, "opdiff", report.verdict());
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
  add_identity(body, report);
  return page_text(page);
}

}  // namespace opdiff
