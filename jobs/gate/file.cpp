#include <opdiff/jobs/gate/file.h>

#include <opdiff/core/disk.h>
#include <opdiff/jobs/gate/table.h>
#include <opdiff/ops/fields.h>
#include <opdiff/targets/own/load.h>

#include <array>
#include <charconv>
#include <map>

namespace opdiff::gate {
namespace {

const std::vector<std::string_view> tier_names = {"quick", "pull-request", "release"};

/// Replaces each ${NAME}.
std::string expanded(std::string text) {
  for (std::size_t start = 0; (start = text.find("${", start)) != std::string::npos;) {
    const std::size_t end = text.find('}', start);
    if (end == std::string::npos) break;
    const std::string name = text.substr(start + 2, end - start - 2);
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) throw UsageError(fmt::format("the variable {} is not set", name));
    text.replace(start, end + 1 - start, value);
    start += std::string_view(value).size();
  }
  return text;
}

Words expanded(Words words) {
  for (std::string& word : words) word = expanded(word);
  return words;
}

void read_labels(TomlTable& table, Labels& labels) {
  if (const std::string tier = table.text("tier"); !tier.empty())
    labels.tier = parse_gate_tier(tier);
  for (const std::string& tag : table.words("tags")) labels.tags.push_back(lower_case(tag));
}

void read_seconds(TomlTable& table, std::string_view name, double& seconds) {
  if (const std::string text = table.text(name); !text.empty())
    seconds = parse_duration(name, text);
}

void read_operators(TomlTable& table, const Gate& gate, Request& request) {
  const std::string target = expanded(table.required("target"));
  request.targets = {names_a_file(target) ? (gate.folder / target).string() : lower_case(target)};
  const auto names = [&](std::string_view key) {
    return split(lower_case(fmt::to_string(fmt::join(table.words(key), ","))), ", ");
  };
  request.ops = names("op");
  request.paths = names("path");
  request.cases = table.words("cases");
  for (const auto& [name, value] : table.entries("set"))
    request.sweep.push_back({lower_case(name), split(lower_case(value), ",")});
  if (const std::string depth = table.text("depth"); !depth.empty())
    request.tier = parse_tier(lower_case(depth));
  if (const std::string seed = table.text("seed"); !seed.empty()) request.seed = parse_seed(seed);
  if (const std::string file = table.text("statements"); !file.empty())
    request.suite = gate.folder / file;
  for (const char* key : {"op", "path", "depth", "seed"}) {
    if (table.find(key) != nullptr && !request.cases.empty())
      throw UsageError(fmt::format("{} has no effect on the cases that are listed", key));
  }
}

void read_cases(TomlTable& table, const Gate& gate, GateSuite& suite) {
  std::map<std::string, Labels> found;
  const auto add = [&](TomlTable& source, const auto& label) {
    for (const std::string& pattern : source.words("cases")) {
      std::vector<fs::path> files = matching_files(
          gate.folder, fs::is_directory(gate.folder / pattern) ? pattern + "/*" : pattern);
      std::erase_if(files, [&](const fs::path& file) {
        return is_within(gate.folder / file, gate.baseline) ||
               (is_within(gate.folder / file, gate.history) && !fs::is_empty(gate.history)) ||
               is_within(gate.folder / file, gate.file);
      });
      if (files.empty()) suite.idle_patterns.push_back(pattern);
      for (const fs::path& file : files) {
        if (!is_utf8(file.string()))
          throw UsageError(fmt::format("the name of '{}' is not UTF-8", file.string()));
        label(found.try_emplace(file, suite.labels).first->second);
      }
    }
  };
  add(table, [](Labels&) {});
  for (TomlTable& group : table.children("group")) {
    Labels even_if_idle;
    read_labels(group, even_if_idle);
    add(group, [&](Labels& labels) { read_labels(group, labels); });
    group.finish("key of a group");
    if (group.words("cases").empty()) throw UsageError("a group needs cases");
  }
  for (const auto& [name, labels] : found) suite.cases.push_back({name, labels});
}

void read_engine(TomlTable& table, const Gate& gate, GateSuite& suite) {
  read_cases(table, gate, suite);
  suite.program.words = table.command(suite.kind == SuiteKind::command ? "command" : "start");
  if (!suite.program.words.empty()) suite.program.words[0] = expanded(suite.program.words[0]);
  suite.program.folder = gate.folder;
  suite.program.variables = table.entries("env");
  suite.models = expanded(table.words("model"));
  suite.tokenizers = expanded(table.words("tokenizer"));
  suite.engine = expanded(table.words("engine"));
  suite.libraries = expanded(table.words("libraries"));
  suite.threads = table.text("threads");
  if (!suite.threads.empty()) parse_integer("threads", suite.threads, 1, 65536);
  suite.metadata = table.entries("metadata");
  read_seconds(table, "timeout", suite.seconds);
  suite.server.api_key_variable = table.text("api_key_env");
  if (suite.kind == SuiteKind::command) {
    suite.files = table.words("files");
    if (suite.files.empty() && mentions(suite.program, "{output}")) suite.files = {"{output}/**"};
    return;
  }
  suite.server.url = expanded(table.text("url"));
  suite.server.model_name = table.text("model_name");
  suite.server.health = table.text("health");
  if (!suite.server.health.empty() && suite.server.health[0] != '/')
    suite.server.health.insert(0, "/");
  suite.server.request_seconds = suite.seconds;
  if (suite.program.words.empty()) suite.server.startup_seconds = 30;
  read_seconds(table, "startup_timeout", suite.server.startup_seconds);
  if (const std::string route = table.text("endpoint"); !route.empty())
    suite.route = parse_route(lower_case(route));
  suite.parameters = table.json("parameters");
}

GateSuite read_suite(TomlTable& table, const Gate& gate) {
  GateSuite suite{.name = table.required("name")};
  if (suite.name.find_first_of("/,\n") != std::string::npos)
    throw UsageError("a suite's name can have no slash, comma or line end");
  for (const GateSuite& other : gate.suites) {
    if (lower_case(other.name) == lower_case(suite.name))
      throw UsageError(fmt::format("two suites are called '{}'", suite.name));
  }
  const std::array<bool, 3> is = {table.find("target") != nullptr, table.find("command") != nullptr,
                                  table.find("url") != nullptr || table.find("start") != nullptr};
  if (std::ranges::count(is, true) != 1) {
    throw UsageError(
        "a suite has exactly one of: a command, a target for operator cases, or a server's url "
        "and start (either or both)");
  }
  suite.kind = static_cast<SuiteKind>(std::ranges::find(is, true) - is.begin());
  read_labels(table, suite.labels);
  if (suite.kind == SuiteKind::operators) {
    read_operators(table, gate, suite.request);
  } else {
    read_engine(table, gate, suite);
  }
  table.finish(fmt::format("key of a suite of the kind \"{}\"", name_of(suite.kind)));
  if (suite.kind != SuiteKind::operators && suite.cases.empty() && suite.idle_patterns.empty())
    throw UsageError(R"(the suite needs cases, as in cases = "cases/*.prompt")");
  check_placeholders(suite);
  return suite;
}

Drift read_drift(TomlTable& table, const Gate& gate) {
  const auto hash = [&](std::string_view name) {
    std::string text = lower_case(table.required(name));
    if (text.size() != 64 || text.find_first_not_of("0123456789abcdef") != std::string::npos)
      throw UsageError(fmt::format("{} is a SHA-256 of 64 hex digits, as check shows it", name));
    return text;
  };
  Drift drift{table.required("case"), hash("hash"), table.required("reason"),
              table.required("impact"), hash("replaces")};
  table.finish("key of an accepted drift");
  for (const Drift& other : gate.drifts) {
    if (other.case_name == drift.case_name && other.replaces == drift.replaces)
      throw UsageError(fmt::format("'{}' has an accepted drift already", drift.case_name));
  }
  return drift;
}

Patrol read_patrol(TomlTable table) {
  Patrol patrol{.alert = table.command("alert")};
  if (const std::string every = table.text("every"); !every.empty())
    patrol.seconds = parse_duration("every", every);
  for (const auto& [name, place] : {std::pair("length_drift", &patrol.length_drift),
                                    std::pair("latency_drift", &patrol.latency_drift)}) {
    if (const std::string text = replaced(table.text(name), "%", ""); !text.empty())
      *place = parse_integer(fmt::format("{}, in per cent,", name), text, 0, 100000);
  }
  table.finish("key of the patrol");
  return patrol;
}

void read_root(TomlTable root, const Options& options, Gate& gate) {
  if (const std::string version = root.text("version"); !version.empty() && version != "1")
    throw UsageError("this opdiff reads version 1 only");
  const std::string history = root.text("history");
  gate.history = history.empty() ? fs::absolute(gate.file).replace_extension(".history.jsonl")
                                 : gate.folder / expanded(history);
  if (!options.history.empty()) gate.history = fs::absolute(options.history);
  // "x/" has no file name.
  gate.baseline =
      (fs::weakly_canonical(gate.folder / expanded(root.required("baseline"))) / "").parent_path();
  if (is_within(gate.file, gate.baseline) || is_within(gate.history, gate.baseline))
    throw UsageError(
        "the baseline needs a folder of its own, without the gate file or the history");
  if (is_within(gate.history, gate.file)) throw UsageError("the history needs a file of its own");
  if (const std::string jobs = root.text("jobs"); !jobs.empty())
    gate.jobs = parse_integer("jobs", jobs, 1, 1024);
  if (options.jobs > 0) gate.jobs = options.jobs;
  for (TomlTable& table : root.children("suite")) gate.suites.push_back(read_suite(table, gate));
  for (TomlTable& table : root.children("accept")) gate.drifts.push_back(read_drift(table, gate));
  gate.patrol = read_patrol(root.child("patrol"));
  root.finish("key of a gate");
  if (gate.suites.empty()) throw UsageError("there is no [[suite]]");
  gate.secrets.add_those_of({gate.patrol.alert});
  for (const GateSuite& suite : gate.suites) {
    gate.secrets.add_those_of(suite.program);
    const char* key = std::getenv(suite.server.api_key_variable.c_str());
    for (const std::string& word : split(key != nullptr ? key : "", " \t\r\n"))
      gate.secrets.add(word);
  }
}

}  // namespace

GateTier parse_gate_tier(std::string_view text) {
  const std::string name = replaced(replaced(lower_case(std::string(text)), "_", "-"), " ", "-");
  return name == "pr" ? GateTier::pull_request
                      : static_cast<GateTier>(choose("tier", name, tier_names));
}

std::string_view name_of(GateTier tier) { return tier_names[static_cast<std::size_t>(tier)]; }

std::string_view name_of(SuiteKind kind) {
  return std::array{"operators", "command", "server"}[static_cast<std::size_t>(kind)];
}

double parse_duration(std::string_view name, std::string_view text) {
  static const std::map<std::string, double> units = {{"", 1},   {"ms", 1e-3}, {"s", 1},
                                                      {"m", 60}, {"min", 60},  {"h", 3600}};
  double number = 0;
  const std::string rest(std::from_chars(text.begin(), text.end(), number).ptr, text.end());
  const auto unit = units.find(lower_case(replaced(rest, " ", "")));
  if (unit != units.end() && number > 0 && number * unit->second <= 30 * 86400)
    return number * unit->second;
  throw UsageError(
      fmt::format("{} is a time of up to 30 days, such as 90s, 5m or 2h, not '{}'", name, text));
}

Program GateSuite::program_with(Settings more) const {
  const auto first = [&](const std::string& pattern) {
    const std::vector<fs::path> found = matching_files(program.folder, pattern);
    if (found.empty() || fs::exists(program.folder / pattern)) return pattern;
    return found[0].string();
  };
  if (!models.empty()) more.push_back({"model", first(models[0])});
  if (!tokenizers.empty()) more.push_back({"tokenizer", first(tokenizers[0])});
  if (!threads.empty()) more.push_back({"threads", threads});
  Program result = program;
  for (std::string& word : result.words) word = filled(word, more);
  for (Setting& variable : result.variables) variable.value = filled(variable.value, more);
  return result;
}

ServerRequest GateSuite::request_for(const std::string& case_name) const {
  ServerRequest result = read_request(program.folder / case_name, route, parameters);
  result.seconds = seconds;
  return result;
}

ServerSpec GateSuite::server_with_launch() const {
  ServerSpec spec = server;
  spec.launch = program_with({});
  return spec;
}

bool GateSuite::writes_in_place() const {
  return std::ranges::any_of(files,
                             [](const std::string& file) { return !file.starts_with("{output}"); });
}

Gate parse_gate(const Options& options, std::string text) {
  Gate gate{options.file, "", fs::canonical(fs::absolute(options.file).parent_path())};
  TomlReader reader;
  gate.text = reader.parse(options.file, std::move(text), [&](const toml::table& root) {
    read_root({root, reader}, options, gate);
  });
  return gate;
}

Gate read_gate(const Options& options) {
  return parse_gate(options, read_file(options.file, 1 << 20));
}

std::string toml_string(std::string_view text) { return quoted_for_toml(text); }

}  // namespace opdiff::gate
