#include "commands.h"

#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/recording/recording.h>
#include <opdiff/jobs/selftest/selftest.h>
#include <opdiff/report/html.h>
#include <opdiff/report/json.h>
#include <opdiff/report/junit.h>
#include <opdiff/report/text.h>

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>

namespace opdiff::cli {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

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

/// Fails before the run instead of after it, and leaves an existing file as it is.
void check_destinations(const RunArguments& arguments) {
  const auto place = [](const std::string& file) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(file));
  };
  std::set<std::filesystem::path> taken;
  for (const std::string& file : arguments.recordings) taken.insert(place(file));
  if (!arguments.request.suite.empty()) taken.insert(place(arguments.request.suite));
  if (!arguments.folder.empty()) taken.insert(place(arguments.folder + "/manifest.json"));
  for (const std::string& file : {arguments.json, arguments.junit, arguments.html}) {
    if (!file.empty() && !taken.insert(place(file)).second) {
      throw UsageError(fmt::format("two of the files given are both '{}'", file));
    }
  }
  for (const std::string& file : {arguments.json, arguments.junit, arguments.html}) {
    if (!file.empty()) write_text(file, "", std::ios::app);
  }
}

Verdict judge(Plan plan, const RunArguments& arguments,
              const std::function<void(const Section&)>& keep = {}) {
  plan.report.program = arguments.program;
  check_destinations(arguments);

  const bool output_taken =
      arguments.json == "-" || arguments.junit == "-" || arguments.html == "-";
  std::ostream& text = output_taken ? std::cerr : std::cout;
  const Colour colour = colour_for(output_taken ? STDERR_FILENO : STDOUT_FILENO);
  const bool shows_progress = is_capable_terminal(STDERR_FILENO);

  Observer observer;
  observer.on_progress = [&](const SectionPlan& section, Index done, Index total) {
    if (!shows_progress) return;
    const std::string label =
        fmt::format("{} {} {}", section.target, section.kernel.op, section.path.name);
    std::cerr << erase_line << progress_text(label, done, total);
  };
  observer.on_section = [&](const Section& section) {
    if (keep) keep(section);
    if (shows_progress) std::cerr << erase_line;
    text << section_text(plan.report, section, colour) << std::flush;
  };
  const Report report = run(plan, observer);
  if (shows_progress) std::cerr << erase_line;
  text << summary_text(report, colour) << std::flush;

  if (!arguments.json.empty()) write_text(arguments.json, to_json(report), std::ios::trunc);
  if (!arguments.junit.empty()) write_text(arguments.junit, to_junit(report), std::ios::trunc);
  if (!arguments.html.empty()) write_text(arguments.html, to_html(report), std::ios::trunc);
  return report.verdict();
}

}  // namespace

Verdict run_command(const RunArguments& arguments) {
  return judge(make_plan(arguments.request), arguments);
}

Verdict record_command(const RunArguments& arguments) {
  const std::filesystem::path file = arguments.recordings.front();
  Plan plan = make_plan(arguments.request);
  if (file == "-") throw UsageError("a recording needs a file, not standard output");
  // It may be the only copy from a machine that is hard to come by.
  if (std::filesystem::exists(file)) {
    throw UsageError(fmt::format("'{}' exists; remove it or choose another name", file.string()));
  }
  if (!std::filesystem::is_directory(std::filesystem::absolute(file).parent_path())) {
    throw UsageError(fmt::format("cannot write '{}': its folder does not exist", file.string()));
  }
  Recorder recorder(plan);
  // Saved after each section, so that a run that is stopped keeps what it has.
  return judge(plan, arguments, [&](const Section& section) {
    const Recording& recording = recorder.add(section);
    if (recording.sections.empty()) return;
    const std::string draft = fmt::format("{}.{}.part", file.string(), getpid());
    write_text(draft, to_json(recording), std::ios::trunc);
    std::filesystem::rename(draft, file);
  });
}

Verdict replay_command(const RunArguments& arguments) {
  std::vector<Recording> recordings;
  recordings.reserve(arguments.recordings.size());
  for (const std::string& file : arguments.recordings) recordings.push_back(read_recording(file));
  return judge(plan_replay(recordings), arguments);
}

Verdict export_command(const RunArguments& arguments) {
  const Plan plan = plan_export(arguments.request);
  const std::filesystem::path folder = arguments.folder;
  export_cases(plan, folder, arguments.format);
  for (const SectionPlan& section : plan.sections)
    fmt::print("{} {}: {}\n", section.kernel.op, section.path.name,
               counted(std::ssize(section.cases), "case"));
  fmt::print(
      "For each file in {}, save the results under the same name in {}. Then run:\n  {} check {}\n",
      (folder / "inputs").string(), (folder / "outputs").string(), shell_word(arguments.program),
      shell_word(arguments.folder));
  return Verdict::passed;
}

Verdict selftest_command(const RunArguments& arguments) {
  check_destinations(arguments);
  const bool is_full = arguments.request.tier == Tier::full;
  const Selftest test{arguments.request, arguments.stops_early || is_full,
                      !arguments.skips_rules && !is_full};
  std::ostream& text = arguments.json == "-" ? std::cerr : std::cout;
  const bool shows_progress = is_capable_terminal(STDERR_FILENO);
  const std::vector<Score> scores = run_selftest(test, [&](const Score& score) {
    if (shows_progress) std::cerr << erase_line;
    text << remark_on(score) << std::flush;
    if (shows_progress) std::cerr << score.name;
  });
  if (shows_progress) std::cerr << erase_line;
  text << scoreboard(scores) << std::flush;
  if (!arguments.json.empty()) write_text(arguments.json, to_json(test, scores), std::ios::trunc);
  return verdict_of(test, scores);
}

Verdict check_command(const RunArguments& arguments) {
  Plan plan = plan_check(arguments.folder, arguments.request.cases);
  plan.report.reproduce = fmt::format("{} check {} --case {{}}", shell_word(arguments.program),
                                      shell_word(arguments.folder));
  return judge(plan, arguments);
}

}  // namespace opdiff::cli
