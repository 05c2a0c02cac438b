#include <opdiff/identity/jit/nvcc.h>

#include <opdiff/core/child.h>
#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/elf.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unistd.h>
#include <cstring>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

constexpr double most_seconds = 1800;

/// A folder that holds one file, for as long as this lasts.
class Scratch {
 public:
  Scratch(const char* name, const std::string& text) {
    if (mkdtemp(folder_.data()) == nullptr)
      throw UsageError(fmt::format("cannot make '{}': {}", folder_, std::strerror(errno)));
    replace_file(folder() / name, text);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  [[nodiscard]] fs::path folder() const { return folder_; }

 private:
  std::string folder_ = fs::absolute(fs::temp_directory_path()) / "opdiff-XXXXXX";
};

/// In the order in which the libraries look.
std::vector<fs::path> candidates_of(const Invocation& seen) {
  std::vector<fs::path> all = {seen.program};
  for (const auto& [name, value] : seen.variables) {
    if (name.ends_with("_JIT_NVCC_COMPILER")) all.emplace_back(value);
  }
  for (const char* home : {"CUDA_HOME", "CUDA_PATH"})
    all.push_back(fs::path(value_of(seen.variables, home)) / "bin/nvcc");
  for (const fs::path folder : split(value_of(seen.variables, "PATH"), ":"))
    all.push_back(folder / "nvcc");
  all.emplace_back("/usr/local/cuda/bin/nvcc");
  std::erase_if(all, [](const fs::path& file) {
    return !file.is_absolute() || access(file.c_str(), X_OK) != 0;
  });
  return all;
}

/// Kernels that differ only between their directives read the same files.
std::string directives_of(const std::string& source) {
  for (const char* trap : {"\\\n", "\\\r", "/*", "R\""}) {
    if (source.find(trap) != std::string::npos) return source;
  }
  Words lines = split(source, "\n");
  std::erase_if(lines, [](const std::string& line) { return !contains(line, '#'); });
  return fmt::to_string(fmt::join(lines, "\n"));
}

/// nvcc writes one file to a line, after the target's.
Dependencies files_in(const std::string& rule) {
  std::set<std::string> paths;
  for (const std::string& line : split(rule, "\n")) {
    const fs::path file =
        fmt::to_string(fmt::join(shell_words(line.substr(0, line.rfind(" \\"))), " "));
    if (!line.starts_with(' ') || !file.is_absolute()) continue;
    // A link is kept, since it may be pointed elsewhere.
    std::error_code gone;
    const fs::path plain = file.lexically_normal();
    paths.insert(fs::equivalent(plain, file, gone) ? plain : file);
  }
  Dependencies files;
  for (const std::string& path : paths) {
    files.push_back({path, "", hash_of({path})});
    if (files.back().sha256.empty()) throw UsageError(fmt::format("cannot read '{}'", path));
  }
  return files;
}

/// Without names, which can hold a hash of the source's path, and without debug information.
Words code_of(const fs::path& cubin) {
  Words contents = elf_sections(
      cubin, {".text", ".nv.constant", ".nv.global", ".nv.shared", ".nv.local", ".nv.info"});
  if (contents.empty()) throw UsageError(fmt::format("'{}' holds no code", cubin.string()));
  std::ranges::sort(contents);
  return contents;
}

}  // namespace

Nvcc::Nvcc(const Entry& entry, const Invocation& seen) : variables_(seen.variables) {
  const std::vector<fs::path> all = candidates_of(seen);
  if (all.empty()) throw UsageError("there is no nvcc to ask");
  for (const bool needs_same_file : {true, false}) {
    for (const fs::path& file : all) {
      program_ = file;
      std::error_code gone;
      if (needs_same_file && !fs::equivalent(file, entry.compiler_path, gone)) continue;
      if (file == seen.program || entry.release.empty() || release() == entry.release) return;
    }
  }
  throw UsageError(fmt::format("there is no nvcc of {} to ask", entry.release));
}

std::string Nvcc::key() const {
  std::string text = program_;
  for (const auto& [name, value] : variables_) text += fmt::format("\n{}={}", name, value);
  return text;
}

std::string Nvcc::run(const Words& arguments, const fs::path& folder) const {
  Program program{{"/usr/bin/env", "-i", "TMPDIR=" + folder.string()}, folder};
  for (const auto& [name, value] : variables_)
    program.words.push_back(fmt::format("{}={}", name, value));
  program.words.push_back(program_);
  program.words.insert(program.words.end(), arguments.begin(), arguments.end());
  const Captured captured = run_program(program, most_seconds);
  if (captured.ending.succeeded()) return captured.output;
  const Words lines = split(captured.errors, "\n");
  const auto cause = std::ranges::find_if(lines, [](const std::string& line) {
    return line.find("error") != std::string::npos || line.find("fatal") != std::string::npos;
  });
  throw UsageError(fmt::format("nvcc {}{:.300}", captured.ending.text(),
                               cause == lines.end() ? "" : ": " + *cause));
}

std::string Nvcc::release() const {
  static std::map<std::string, std::string> known;
  if (!known.contains(program_)) {
    const std::string version = run({"--version"}, "/");
    known[program_] = release_in(version);
  }
  return known[program_];
}

std::string Nvcc::host_compiler() const {
  static std::map<std::string, std::string> known;
  if (known.contains(key())) return known[key()];
  const Scratch scratch("host.cpp",
                        "#ifdef __clang__\nopdiff clang __clang_version__\n#else\n"
                        "opdiff gcc __VERSION__\n#endif\n");
  const std::string text = run({"-E", "host.cpp"}, scratch.folder());
  const Words words = split(text.substr(text.rfind("opdiff ") + 1), " \"\n");
  return known[key()] = words.size() < 3 ? "unknown" : words[1] + ' ' + words[2];
}

Dependencies Nvcc::dependencies(const Entry& entry, const Words& flags, pid_t user) const {
  static std::map<std::string, Dependencies> known;
  // Asked again for each process, since a new header may have come to hide an old one.
  Dependencies& files = known[fmt::format("{}\n{}\n{}\n{}", user, key(), fmt::join(flags, "\n"),
                                          directives_of(entry.source))];
  if (files.empty() || !edited_among(files).empty()) {
    const Scratch scratch("kernel.cu", entry.source);
    Words arguments = {"-M", "kernel.cu"};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    files = files_in(run(arguments, scratch.folder()));
    if (files.empty()) throw UsageError("nvcc -M named no file");
  }
  return files;
}

bool Nvcc::reproduces(const Entry& entry, const Words& flags) const {
  const Words cached = code_of(entry.binary);
  const bool keeps_name =
      !entry.source_name.empty() && entry.source_name.find_first_of("\"\\\n") == std::string::npos;
  const Scratch scratch(
      "kernel.cu",
      (keeps_name ? fmt::format("#line 1 \"{}\"\n", entry.source_name) : "") + entry.source);
  Words arguments = {"-cubin", "kernel.cu", "-o", "kernel.cubin"};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  std::ignore = run(arguments, scratch.folder());
  return code_of(scratch.folder() / "kernel.cubin") == cached;
}

}  // namespace opdiff::jit
