#include <opdiff/jobs/gate/facts.h>

#include <opdiff/core/lists.h>
#include <opdiff/identity/elf.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/gate/protocol.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sched.h>
#include <unistd.h>
#include <array>
#include <fstream>
#include <set>

namespace opdiff::gate {
namespace {

/// Sorts what identity/ gives. Paths are left out, since they differ from one checkout to the next.
void add_identity(Facts& facts, const Settings& identity) {
  for (const auto& [name, value] : identity) {
    if (name.ends_with(".path") || (name.starts_with("library.") && !name.ends_with(".sha256")))
      continue;
    const bool is_build = name == "opdiff" || name.starts_with("target.") ||
                          name.starts_with("source.") || name.starts_with("jit.");
    assign(is_build ? facts.build : facts.environment, name, value);
  }
}

/// How opdiff itself computes has no bearing on another program.
void add_host(Facts& facts) {
  add_identity(facts, own_identity().host);
  const fs::path gpus = "/proc/driver/nvidia/gpus";
  std::set<std::string> models;
  for (const fs::path& file : matching_files(gpus, "*/information")) {
    std::string line;
    std::getline(std::ifstream(gpus / file), line);
    const Words words = split(line.substr(line.find(':') + 1), " \t");
    models.insert(fmt::to_string(fmt::join(words, " ")));
  }
  if (!models.empty())
    facts.environment.push_back({"gpu.models", fmt::to_string(fmt::join(models, ", "))});
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0)
    facts.environment.push_back({"cores", fmt::to_string(CPU_COUNT(&cores))});
}

fs::path find_program(const Program& program) {
  const std::string& name = program.words[0];
  if (name.find('/') != std::string::npos) return program.folder / name;
  const Setting* own = find_named(program.variables, "PATH");
  const char* path = own != nullptr ? own->value.c_str() : std::getenv("PATH");
  for (const std::string& folder : split(path != nullptr ? path : "", ":")) {
    fs::path file = program.folder / folder / name;
    if (fs::is_regular_file(file) && access(file.c_str(), X_OK) == 0) return file;
  }
  throw UsageError(
      fmt::format("there is no program '{0}' on the PATH; one that lies beside the "
                  "gate file is written './{0}'",
                  name));
}

/// A command is gone too soon to be looked at, so the loader is asked what it would load.
Snapshot snapshot_of_command(Program program) {
  const fs::path file = find_program(program);
  if (!fs::is_regular_file(file))
    throw UsageError(fmt::format("there is no program '{}'", file.lexically_normal().string()));
  std::vector<LoadedFile> files = *snapshot_of_file(file).files;
  if (!needed_libraries(file).empty()) {
    program.words = {"/usr/bin/ldd", file};
    const Words words = split(run_program(program, 60).output, "\t\n");
    for (const std::string& line : words) {
      const std::size_t start = line.find("=> ");
      const std::size_t end = line.rfind(" (0x");
      if (start == std::string::npos || end == std::string::npos) continue;
      files.push_back(snapshot_of_file(program.folder / line.substr(start + 3, end - start - 3))
                          .files->front());
      files.back().role = LoadedFile::Role::library;
    }
  }
  return {{}, std::make_shared<std::vector<LoadedFile>>(files)};
}

std::vector<fs::path> files_named(const fs::path& folder, const Words& patterns, const char* key) {
  std::vector<fs::path> files;
  for (const std::string& pattern : patterns) {
    const std::size_t before = files.size();
    if (fs::is_directory(folder / pattern)) files.push_back(folder / pattern);
    for (const fs::path& file : matching_files(folder, pattern)) files.push_back(folder / file);
    if (files.size() > before) continue;
    throw UsageError(fmt::format(
        "{} = '{}' names no file{}", key, pattern,
        key == std::string_view("model") ? "; a server's name for a model is model_name" : ""));
  }
  return files;
}

/// The files that a suite names, and those that its command's words turn out to be.
struct NamedFiles {
  std::vector<fs::path> models;
  std::vector<fs::path> tokenizers;
  std::vector<fs::path> engine;

  /// Gives what stands for the word among the parameters, where a file's place is no change.
  std::string sort_word(const GateSuite& suite, const std::string& option,
                        const std::string& word) {
    const fs::path file = suite.program.folder / word;
    std::error_code too_long;
    if (word.empty() || !fs::exists(file, too_long)) return word;
    const auto among = [&](std::vector<fs::path>& files, const char* placeholder) {
      const auto is_it = [&](const fs::path& other) { return fs::equivalent(other, file); };
      if (std::ranges::none_of(files, is_it)) files.push_back(file);
      return placeholder;
    };
    const std::string name = lower_case(file.filename());
    const std::string end = fs::path(name).extension();
    constexpr std::array scripts = {".py", ".sh", ".js", ".jar", ".rb", ".lua"};
    constexpr std::array weights = {".gguf", ".safetensors", ".onnx", ".pt", ".pth", ".ggml"};
    const bool is_file = fs::is_regular_file(file);
    if (is_file && contains(scripts, end)) return among(engine, "{script}");
    if (is_written(suite, file)) return word;
    if (option.starts_with("--tokenizer") || (is_file && name.starts_with("tokenizer")))
      return among(tokenizers, "{tokenizer}");
    if (fs::exists(file / "config.json") || option == "--model" ||
        (is_file && (option == "-m" || contains(weights, end) || name.starts_with("model."))))
      return among(models, "{model}");
    return word;
  }

  static bool is_written(const GateSuite& suite, const fs::path& file) {
    return std::ranges::any_of(suite.files, [&](const std::string& pattern) {
      return std::ranges::any_of(matching_files(suite.program.folder, pattern),
                                 [&](const fs::path& other) {
                                   return fs::equivalent(suite.program.folder / other, file);
                                 });
    });
  }
};

std::string sort_arguments(const GateSuite& suite, NamedFiles& files) {
  const Words& words = suite.program.words;
  Words arguments;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::size_t equals = words[i].starts_with("--") ? words[i].find('=') : std::string::npos;
    const std::string start = words[i].substr(0, equals + 1);
    const std::string option = start.empty() ? words[i - 1] : words[i].substr(0, equals);
    const std::string word = start + files.sort_word(suite, option, words[i].substr(equals + 1));
    arguments.push_back(word.empty() || word.find(' ') != std::string::npos ? '"' + word + '"'
                                                                            : word);
  }
  return fmt::to_string(fmt::join(arguments, " "));
}

void add_models(Settings& settings, const std::string& prefix, const std::vector<fs::path>& files) {
  for (std::size_t i = 0; i < files.size(); ++i) {
    std::ranges::move(
        facts_of_model(i == 0 ? prefix : fmt::format("{}#{}", prefix, i + 1), files[i]),
        std::back_inserter(settings));
  }
}

void add_hashes(Settings& facts, const char* prefix, const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) {
    const auto inside = fs::is_directory(path) ? matching_files(path, "**") : std::vector{path};
    for (const fs::path& file : inside) {
      const fs::path name = file == path ? path.filename() : file;
      assign(facts, fmt::format("{}.{}.sha256", prefix, name.string()), hash_of(path / file));
    }
  }
}

}  // namespace

Facts facts_of_engine(const Gate& gate, const GateSuite& suite) {
  Facts facts{{{"kind", std::string(name_of(suite.kind))}}, {{"opdiff", own_identity().version}}};
  NamedFiles files{files_named(gate.folder, suite.models, "model"),
                   files_named(gate.folder, suite.tokenizers, "tokenizer"),
                   files_named(gate.folder, suite.engine, "engine")};
  if (!suite.program.words.empty()) {
    facts.settings.push_back({"arguments", sort_arguments(suite, files)});
    add_host(facts);
  }
  if (!suite.threads.empty()) facts.settings.push_back({"threads", suite.threads});
  for (const auto& [name, value] : suite.program.variables) {
    // A search path says where a build or a library lies.
    (name.ends_with("PATH") ? facts.build : facts.settings).push_back({"env." + name, value});
  }
  for (const auto& [name, value] : suite.metadata)
    facts.settings.push_back({"metadata." + name, value});
  for (const auto& [name, value] : entries_of(suite.parameters))
    facts.settings.push_back({"parameters." + name, value});
  add_models(facts.settings, "model", files.models);
  add_models(facts.settings, "tokenizer", files.tokenizers);
  add_hashes(facts.build, "engine", files.engine);
  add_hashes(facts.environment, "listed", files_named(gate.folder, suite.libraries, "libraries"));
  if (suite.kind == SuiteKind::command) {
    Facts loaded;
    add_identity(loaded, opdiff::facts_of(snapshot_of_command(suite.program_with({}))));
    add_facts(facts, loaded);
  }
  return facts;
}

Facts facts_of_server(const GateSuite& suite, const Server& server) {
  Facts facts;
  // A server that is started here is told its model by words that are recorded already.
  const bool knows_files = !suite.models.empty() || server.id() != 0;
  for (const auto& [name, value] : server.facts()) {
    if (name == "server.model.path") {
      std::error_code unseen;
      if (!knows_files && server.is_on_this_machine() && fs::path(value).is_absolute() &&
          fs::is_regular_file(value, unseen) && access(value.c_str(), R_OK) == 0)
        add_models(facts.settings, "model", {value});
    } else if (name == "server.model" && knows_files && suite.server.model_name.empty()) {
      facts.build.push_back({name, fs::path(value).filename()});
    } else if (name.starts_with("server.model")) {
      facts.settings.push_back({name, value});
    } else {
      (name == "server.context" || name == "server.slots" ? facts.environment : facts.build)
          .push_back({name, value});
    }
  }
  if (server.is_on_this_machine()) add_host(facts);
  if (server.id() != 0) add_identity(facts, opdiff::facts_of(snapshot_of_process(server.id())));
  return facts;
}

Facts facts_of_operators(const GateSuite& suite) {
  Facts facts{{{"kind", std::string(name_of(suite.kind))}}};
  for (const Range& range : suite.request.sweep)
    facts.settings.push_back({"set." + range.name, fmt::to_string(fmt::join(range.values, ","))});
  add_identity(facts, opdiff::facts_of(own_identity()));
  return facts;
}

Facts facts_of_kernel(const Section& section) {
  Facts facts;
  add_identity(facts, opdiff::facts_of(section));
  return facts;
}

void add_facts(Facts& facts, const Facts& more) {
  for (const auto group : {&Facts::settings, &Facts::build, &Facts::environment}) {
    for (const Setting& fact : more.*group) {
      // A library that `engine` names is a part of the build.
      const bool is_engine =
          fact.name.starts_with("library.") && contains(facts.build, fact.value, &Setting::value);
      if (!is_engine && find_named(facts.*group, fact.name) == nullptr)
        (facts.*group).push_back(fact);
    }
  }
}

}  // namespace opdiff::gate
