#include <opdiff/report/junit.h>

#include <opdiff/report/text.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pugixml.hpp>

#include <sstream>

namespace opdiff {
namespace {

void set(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name) = std::string(value).c_str();
}

void add_section(pugi::xml_node root, const Report& report, const Section& section) {
  const std::string name = fmt::format("{}.{}.{}", section.target, section.op, section.path);
  const bool unjudged = section.verdict == Verdict::unjudged;
  pugi::xml_node suite = root.append_child("testsuite");
  set(suite, "name", name);
  suite.append_attribute("tests") = section.results.size() + (unjudged ? 1 : 0);
  suite.append_attribute("failures") = section.count(Status::failed);
  suite.append_attribute("errors") = unjudged ? 1 : 0;
  suite.append_attribute("skipped") =
      section.count(Status::unsupported) + section.count(Status::mistrusted);
  set(suite, "time", fmt::format("{:.3f}", section.seconds));

  const auto add_case = [&](std::string_view title, double seconds) {
    pugi::xml_node test = suite.append_child("testcase");
    set(test, "classname", name);
    set(test, "name", title);
    set(test, "time", fmt::format("{:.3f}", seconds));
    return test;
  };
  for (const CaseResult& result : section.results) {
    pugi::xml_node test = add_case(result.text, result.seconds);
    if (result.status == Status::failed) {
      pugi::xml_node failure = test.append_child("failure");
      set(failure, "type", name_of(result.findings.front().kind));
      set(failure, "message", result.findings.front().message);
      std::string body;
      for (const Finding& finding : result.findings) body += finding_text(finding, "");
      failure.text() =
          (body + "reproduce: " + reproduce_line(report, section, result.text)).c_str();
    } else if (result.status != Status::passed) {
      set(test.append_child("skipped"), "message",
          fmt::format("{}: {}", name_of(result.status), result.reason));
    }
  }
  // Skips alone would leave a CI job green.
  if (unjudged) {
    set(add_case("coverage", 0).append_child("error"), "message",
        fmt::format("could not judge: {}", fmt::join(section.not_covered, "; ")));
  }
}

}  // namespace

std::string to_junit(const Report& report) {
  pugi::xml_document document;
  const pugi::xml_node root = document.append_child("testsuites");
  set(root, "name", "opdiff");
  for (const Section& section : report.sections) add_section(root, report, section);
  std::ostringstream text;
  document.save(text, "  ");
  return text.str();
}

}  // namespace opdiff
