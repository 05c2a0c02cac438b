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

void require_runnable(const fs::path& file) {
  const std::string name = file.lexically_normal();
  if (!fs::is_regular_file(file)) throw UsageError(fmt::format("there is no program '{}'", name));
  std::string start(256, '\0');
  std::ifstream(file).getline(start.data(), std::ssize(start));
  start.resize(start.find('\0'));
  if (start.starts_with("#!") && start.ends_with('\r'))
    throw UsageError(
        fmt::format("the script '{}' cannot run with CRLF line ends; save it with LF", name));
}

/// A command is gone too soon to be looked at, so the loader is asked what it would load.
Snapshot snapshot_of_command(Program program) {
  const fs::path file = find_program(program);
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

/// The file that changes when this is written: itself, or a model folder's config.
fs::path witness_of(const fs::path& path) {
  std::error_code too_long;
  return fs::is_directory(path, too_long) ? path / "config.json" : path;
}

std::string numbered(const std::string& name, std::size_t index) {
  return index == 0 ? name : fmt::format("{}#{}", name, index + 1);
}

/// The files that a suite names, and those that its command's words turn out to be.
struct NamedFiles {
  std::vector<fs::path> models;
  std::vector<fs::path> tokenizers;
  std::vector<fs::path> engine;
  std::vector<fs::path> written;

  /// Gives what stands for the word among the parameters, where a file's place is no change.
  std::string sort_word(const GateSuite& suite, const std::string& option,
                        const std::string& word) {
    const fs::path file = suite.program.folder / word;
    std::error_code too_long;
    if (word.empty() || !fs::exists(file, too_long)) return word;
    const auto among = [&](std::vector<fs::path>& files) {
      const auto is_it = [&](const fs::path& other) { return fs::equivalent(other, file); };
      const std::size_t index = std::ranges::find_if(files, is_it) - files.begin();
      if (index == files.size()) files.push_back(file);
      return index;
    };
    const bool is_told = option == "-m" || option == "--model" || option == "--tokenizer";
    if (!is_told && contains(written, witness_of(file))) return word;
    const std::string name = lower_case(file.filename());
    const std::string end = fs::path(name).extension();
    constexpr std::array scripts = {".py", ".sh", ".js", ".jar", ".rb", ".lua"};
    constexpr std::array weights = {".gguf", ".safetensors", ".onnx", ".pt", ".pth", ".ggml"};
    const bool is_file = fs::is_regular_file(file);
    if (is_file && contains(scripts, end)) {
      among(engine);
      return "{script}";
    }
    if (is_written(suite, file)) return word;
    if (option.starts_with("--tokenizer") || (is_file && name.starts_with("tokenizer")))
      return '{' + numbered("tokenizer", among(tokenizers)) + '}';
    if (fs::exists(file / "config.json") || option == "--model" ||
        (is_file && (option == "-m" || contains(weights, end) || name.starts_with("model."))))
      return '{' + numbered("model", among(models)) + '}';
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
    std::ranges::move(facts_of_model(numbered(prefix, i), files[i]), std::back_inserter(settings));
  }
}

void add_hashes(Settings& facts, const char* prefix, const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) {
    const auto inside = fs::is_directory(path) ? files_in(path) : std::vector{path};
    for (const fs::path& file : inside) {
      const fs::path name = file == path ? path.filename() : file;
      assign(facts, fmt::format("{}.{}.sha256", prefix, name.string()), hash_of(path / file));
    }
  }
}

void add_variables(const GateSuite& suite, NamedFiles& files, Facts& facts) {
  for (const auto& [name, value] : suite.program.variables) {
    std::error_code too_long;
    const std::string lowered = lower_case(name);
    const bool is_model = lowered.ends_with("model") || lowered.ends_with("model_path") ||
                          lowered.ends_with("model_dir");
    const std::string word = is_model || fs::is_regular_file(suite.program.folder / value, too_long)
                                 ? files.sort_word(suite, is_model ? "--model" : "", value)
                                 : value;
    // A search path says where a build or a library lies.
    const bool is_search_path = name.ends_with("PATH") && !is_model && !word.starts_with('{');
    (is_search_path ? facts.build : facts.settings).push_back({"env." + name, word});
  }
}

/// The model that a server on this machine says it has loaded, however it was told to.
Settings served_model(const Server& server, const Settings& known) {
  const Setting* told = find_named(server.facts(), "server.model.path");
  const bool is_path = told != nullptr;
  if (!is_path) told = find_named(server.facts(), "server.model");
  if (told == nullptr || !server.is_on_this_machine()) return {};
  std::error_code unseen;
  fs::path path = told->value;
  if (server.id() != 0)
    path = fs::read_symlink(fmt::format("/proc/{}/cwd", server.id()), unseen) / path;
  const fs::path witness = witness_of(path);
  if (!path.is_absolute() || !fs::is_regular_file(witness, unseen) ||
      access(witness.c_str(), R_OK) != 0 || (!is_path && has_model(known)))
    return {};
  const Settings own = facts_of_model("model", path);
  const auto is_known = [&](const Setting& fact) {
    const Setting* other = find_named(known, fact.name);
    return fact.name == "model.path" || (other != nullptr && other->value == fact.value);
  };
  if (std::ranges::all_of(own, is_known)) return {};
  return has_model(known) ? facts_of_model("model.served", path) : own;
}

}  // namespace

bool has_model(const Settings& settings) { return find_named(settings, "model.path") != nullptr; }

std::map<fs::path, std::string> stamps_of_words(const GateSuite& suite) {
  Words words = suite.program.words;
  for (const Setting& variable : suite.program.variables) words.push_back(variable.value);
  std::map<fs::path, std::string> stamps;
  for (const std::string& word : words) {
    for (const std::string& name : {word, word.substr(word.find('=') + 1)}) {
      const fs::path file = witness_of(suite.program.folder / name);
      stamps[file] = stamp_of(file);
    }
  }
  return stamps;
}

Facts facts_of_engine(const Gate& gate, const GateSuite& suite,
                      const std::vector<fs::path>& written) {
  Facts facts{{{"kind", std::string(name_of(suite.kind))}}, {{"opdiff", own_identity().version}}};
  NamedFiles files{files_named(gate.folder, suite.models, "model"),
                   files_named(gate.folder, suite.tokenizers, "tokenizer"),
                   files_named(gate.folder, suite.engine, "engine"), written};
  if (!suite.program.words.empty()) {
    require_runnable(find_program(suite.program_with({})));
    facts.settings.push_back({"arguments", sort_arguments(suite, files)});
    add_host(facts);
  }
  if (!suite.threads.empty()) facts.settings.push_back({"threads", suite.threads});
  add_variables(suite, files, facts);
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

Facts facts_of_server(const Server& server, const Settings& known) {
  Facts facts{served_model(server, known)};
  // A model that is called by its file's name is known by its hash, and may be renamed.
  const auto is_hashed = [&](const fs::path& id) {
    const auto is_it = [&](const Setting& fact) {
      return fact.name.starts_with("model") && fact.name.ends_with(".path") &&
             fact.value == id.filename();
    };
    return std::ranges::any_of(known, is_it) || std::ranges::any_of(facts.settings, is_it);
  };
  for (const auto& [name, value] : server.facts()) {
    if (name == "server.model.path") continue;
    if (name == "server.model" && is_hashed(value)) {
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
