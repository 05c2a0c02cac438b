// One case of a command suite.
#include <opdiff/jobs/gate/observe.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/core/stopwatch.h>

#include <fmt/format.h>
#include <sys/mman.h>

#include <fcntl.h>
#include <array>
#include <thread>

namespace opdiff::gate {
namespace {

using Stamps = std::map<fs::path, std::string>;

Stamps stamps_of(const fs::path& folder, const std::string& pattern) {
  Stamps stamps;
  for (const fs::path& file : matching_files(folder, pattern, Hidden::matched))
    stamps[file] = stamp_of(folder / file);
  return stamps;
}

/// Small numbers, such as token ids, are UTF-8 too. Of the other control characters, only a
/// terminal's colours belong in text.
bool has_controls(std::string_view bytes) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (static_cast<unsigned char>(bytes[i]) < ' ' && !is_blank(bytes.substr(i, 1)) &&
        bytes.substr(i, 2) != "\033[")
      return true;
  }
  return false;
}

/// Of a file too large to copy. If it holds `path`, this is a hash of the hashes of what lies
/// around.
Content content_without(const std::string& name, const fs::path& file, std::string_view path) {
  const std::size_t size = fs::file_size(file);
  const Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.get(), 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), file);
  const std::shared_ptr<void> mapping(start, [size](void* place) { munmap(place, size); });
  std::string_view rest(static_cast<const char*>(start), size);
  std::string hashes;
  for (std::size_t found = 0; (found = rest.find(path)) != std::string_view::npos;) {
    hashes += sha256(rest.substr(0, found));
    rest.remove_prefix(found + path.size());
  }
  return {name, hashes.empty() ? sha256(rest) : sha256(hashes + sha256(rest)),
          static_cast<Index>(size)};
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
    const std::string output = cleaned(captured.output);
    seen.record.outputs = {
        content_of("stdout", has_controls(output) ? output : normalised(output))};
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
    if (fs::file_size(file) > (is_named_text ? largest_text : largest_kept))
      return content_without(name, file, scratch_.path().native());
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
