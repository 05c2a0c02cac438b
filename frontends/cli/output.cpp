#include "output.h"

#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>
#include <opdiff/report/html.h>
#include <opdiff/report/json.h>
#include <opdiff/report/junit.h>

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace opdiff::cli {
namespace {

namespace fs = std::filesystem;

bool is_capable_terminal(int descriptor) {
  const char* term = std::getenv("TERM");
  return isatty(descriptor) != 0 && term != nullptr && std::string_view(term) != "dumb";
}

Colour colour_for(int descriptor) {
  const char* refusal = std::getenv("NO_COLOR");
  const bool refused = refusal != nullptr && *refusal != '\0';
  return is_capable_terminal(descriptor) && !refused ? Colour::on : Colour::off;
}

void write_text(const std::string& file, const std::string& text, std::ios::openmode mode) {
  std::ofstream stream;
  if (file != "-") stream.open(file, mode);
  if (!((file == "-" ? std::cout : stream) << text << std::flush)) {
    throw UsageError(fmt::format("cannot write '{}': {}", file, std::strerror(errno)));
  }
}

fs::path place_of(const std::string& file) { return fs::weakly_canonical(fs::absolute(file)); }

}  // namespace

void Output::check(const std::vector<std::string>& inputs) const {
  std::vector<fs::path> taken;
  for (const std::string& input : inputs) {
    if (!input.empty()) taken.push_back(place_of(input));
  }
  for (const std::string& file : {json, junit, html}) {
    if (file.empty()) continue;
    const fs::path place = place_of(file);
    for (const fs::path& other : taken) {
      const fs::path way = place.lexically_relative(other);
      if (way == ".") throw UsageError(fmt::format("two of the files given are both '{}'", file));
      if (*way.begin() != "..")
        throw UsageError(fmt::format("'{}' would be written inside '{}'", file, other.string()));
    }
    taken.push_back(place);
  }
  for (const std::string& file : {json, junit, html}) {
    if (file.empty() || file == "-") continue;
    const bool is_new = !fs::exists(fs::symlink_status(file));
    write_text(file, "", std::ios::app);
    if (is_new) fs::remove(file);
  }
}

std::ostream& Output::text() const {
  return json == "-" || junit == "-" || html == "-" ? std::cerr : std::cout;
}

Colour Output::colour() const {
  return colour_for(&text() == &std::cerr ? STDERR_FILENO : STDOUT_FILENO);
}

Verdict Output::publish(const Document& document) const {
  show_progress("");
  text() << to_text(document, colour()) << std::flush;
  if (!json.empty()) write_output(json, document.json);
  if (!junit.empty()) write_output(junit, to_junit(document));
  if (!html.empty()) write_output(html, to_html(document));
  return document.verdict;
}

Verdict Output::publish(const Report& report) const {
  show_progress("");
  text() << summary_text(report, colour()) << std::flush;
  if (!json.empty()) write_output(json, to_json(report));
  if (!junit.empty()) write_output(junit, to_junit(report));
  if (!html.empty()) write_output(html, to_html(report));
  return report.verdict();
}

Observer Output::observer(const Report& report) const {
  return {[](const SectionPlan& section, Index done, Index total) {
            show_progress(progress_text(
                fmt::format("{} {} {}", section.target, section.kernel.op, section.path.name), done,
                total));
          },
          [this, &report](const Section& section) {
            show_progress("");
            text() << section_text(report, section, colour()) << std::flush;
          }};
}

Output& add_output(Command& command) {
  auto& output = command.keep<Output>();
  output.program = command.program();
  command.value("--json", "FILE", "Write a JSON report; - is standard output", output.json);
  command.value("--junit", "FILE", "Write a JUnit XML report", output.junit);
  command.value("--html", "FILE", "Write a page", output.html);
  command.value("--threads", "N", "Use at most this many (default: all cores)",
                [](const std::string& text) {
                  limit_threads(static_cast<int>(parse_integer("--threads", text, 1, 1024)));
                });
  command.value("--simd", "LEVEL", "Keep opdiff's own code to baseline, sse4, avx2 or avx512",
                [](const std::string& text) { limit_simd(parse_simd_level(text)); });
  return output;
}

void show_progress(std::string_view line) {
  if (is_capable_terminal(STDERR_FILENO)) std::cerr << "\r\033[K" << line;
}

void write_output(const std::string& file, const std::string& text) {
  write_text(file, text, std::ios::trunc);
}

}  // namespace opdiff::cli
