// One case of a command suite.
#include <opdiff/jobs/gate/observe.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/core/stopwatch.h>

#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <thread>

namespace opdiff::gate {
namespace {

using Stamps = std::map<fs::path, std::string>;

/// The files that match, each with the time of its last change, which no program can set.
Stamps stamps_of(const fs::path& folder, const std::string& pattern) {
  Stamps stamps;
  for (const fs::path& file : matching_files(folder, pattern)) {
    struct stat status{};
    stat((folder / file).c_str(), &status);
    stamps[file] = fmt::format("{}.{}", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return stamps;
}

class CommandRun {
 public:
  CommandRun(const Gate& gate, const GateSuite& suite, const std::string& name)
      : gate_(gate), suite_(suite), input_(read_file(gate.folder / name, largest_input)) {
    values_ = {{"input", name.starts_with('-') ? "./" + name : name},
               {"text", input_},
               {"case", fs::path(name).stem()},
               {"output", scratch_.path()}};
    program_ = suite.program_with(values_);
    if (mentions(suite.program, "{text}")) {
      if (input_.find('\0') != std::string::npos || input_.size() > 120'000)
        throw UsageError(fmt::format("{{text}} takes 120 kB and no NUL, so not '{}'", name));
    } else if (!mentions(suite.program, "{input}")) {
      program_.input = gate.folder / name;
    }
  }

  Observation run() {
    Observation seen{{content_of("input", gate_.secrets.hidden(input_))}};
    Stamps before;
    for (const std::string& pattern : suite_.files)
      before.merge(stamps_of(gate_.folder, filled(pattern, values_)));
    // A file's time moves in steps of up to 10 ms.
    if (!before.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(12));
    const Stopwatch stopwatch;
    const Captured captured = run_program(program_, suite_.seconds);
    seen.seconds = stopwatch.seconds();
    if (!captured.ending.succeeded()) {
      seen.is_engine_lost = captured.ending.timed_out;
      seen.error =
          fmt::format("the command {}{}\n{}", captured.ending.text(),
                      seen.is_engine_lost ? fmt::format(" after {:g} s", suite_.seconds) : "",
                      last_lines(cleaned(captured.errors)));
      return seen;
    }
    seen.record.outputs = {content_of("stdout", normalised(cleaned(captured.output)))};
    seen.length = seen.record.outputs[0].size;
    std::map<std::string, fs::path> written;
    for (const std::string& pattern : suite_.files) {
      bool is_met = false;
      for (const auto& [file, stamp] : stamps_of(gate_.folder, filled(pattern, values_))) {
        // What an earlier run left behind is no output of this one.
        if (before.contains(file) && before[file] == stamp) continue;
        written[name_of(file)] = gate_.folder / file;
        is_met = true;
      }
      if (!is_met) seen.error = fmt::format("the command wrote no file '{}'", pattern);
    }
    for (const auto& [name, file] : written) seen.record.outputs.push_back(content_in(name, file));
    return seen;
  }

 private:
  [[nodiscard]] std::string cleaned(const std::string& text) const {
    return gate_.secrets.hidden(replaced(text, scratch_.path().string(), "{output}"));
  }

  [[nodiscard]] std::string name_of(const fs::path& file) const {
    const std::string name = replaced(file.string(), scratch_.path().string() + '/', "");
    if (!is_utf8(name)) throw UsageError(fmt::format("the name of '{}' is not UTF-8", name));
    return "files/" + gate_.secrets.hidden(name);
  }

  /// A dump of small numbers can look like text, so only its name makes a file text.
  [[nodiscard]] Content content_in(const std::string& name, const fs::path& file) const {
    constexpr std::array texts = {".txt", ".log", ".json", ".jsonl", ".csv", ".tsv", ".md"};
    constexpr std::size_t largest_text = 1 << 28;
    const bool is_named_text = contains(texts, lower_case(file.extension()));
    const std::uintmax_t size = fs::file_size(file);
    if (size > (is_named_text ? largest_text : largest_kept))
      return {name, sha256_of_file(file), static_cast<Index>(size)};
    const std::string bytes = cleaned(read_file(file, largest_text));
    return content_of(name, is_named_text ? normalised(bytes) : bytes);
  }

  const Gate& gate_;
  const GateSuite& suite_;
  std::string input_;
  ScratchFolder scratch_;
  Settings values_;
  Program program_;
};

}  // namespace

Observation observe_command(const Gate& gate, const GateSuite& suite, const std::string& name) {
  return CommandRun(gate, suite, name).run();
}

}  // namespace opdiff::gate
