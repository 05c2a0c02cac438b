#include <opdiff/report/page.h>

#include <opdiff/core/json.h>
#include <opdiff/report/drawing.h>

#include <sstream>

namespace opdiff {
namespace {

constexpr auto style = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 1020px; margin: 24px auto; padding: 0 16px; overflow-wrap: anywhere }
h1 { margin: 0 } h2 { font-size: 18px; margin: 0 0 4px } h4 { margin: 0 0 4px; font-size: 14px }
.passed { color: #1a7f37 } .failed { color: #c1272d } .unjudged { color: #9a6700 }
article { border: 1px solid #d0d7de; border-radius: 6px; padding: 14px 16px; margin: 16px 0 }
.cause { font-size: 17px; margin: 4px 0 8px }
dl { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 2px 14px; margin: 8px 0 } dd { margin: 0 }
dt, figcaption, .aside { color: #57606a; font-size: 13px }
code, pre { font: 13px/1.7 ui-monospace, monospace; white-space: pre-wrap }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr)); gap: 18px; margin-top: 14px }
figure { margin: 0 } svg { width: 100%; shape-rendering: crispEdges } text { font-size: 12px; fill: #57606a; text-anchor: middle }
table { border-collapse: collapse; width: 100% } th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #d0d7de; vertical-align: top }
section { margin: 18px 0 } section td, section th { font-size: 13px } th, td { overflow-wrap: break-word } .check { margin: 3px 0 } .check pre { margin: 2px 0 8px 16px } .notable { background: #fff8c5 }
@media print { body { margin: 0; font-size: 12px } tr, figure, .check { break-inside: avoid } h2 { break-after: avoid } }
)";

}  // namespace

pugi::xml_node start_page(pugi::xml_document& page, const std::string& title, Verdict verdict) {
  const std::string word(name_of(verdict));
  const std::string headline =
      title + ": " + (verdict == Verdict::unjudged ? "could not judge" : word);
  add_element(page, "title", headline);
  add_element(page, "style", style);
  const pugi::xml_node body = add_element(page, "body");
  add_element(body, "h1", headline, word.c_str());
  return body;
}

std::string page_text(const pugi::xml_document& page) {
  std::ostringstream text;
  text
      << R"(<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">)";
  page.save(text, "",
            pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags);
  return text.str() + "</html>\n";
}

void add_facts(pugi::xml_node parent, const Settings& facts) {
  const pugi::xml_node list = add_element(parent, "dl");
  for (const auto& [name, value] : facts) {
    if (value.empty()) continue;
    add_element(list, "dt", name);
    add_element(add_element(list, "dd"), "code", value);
  }
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char character : parse_json(json_text(text)).get<std::string>()) {
    const bool is_control = (character >= 0 && character < ' ') || character == '\x7f';
    result +=
        is_control && character != '\n' && character != '\t' ? "\uFFFD" : std::string(1, character);
  }
  return result;
}

}  // namespace opdiff
