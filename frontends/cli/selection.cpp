// The options that choose kernels and cases.
#include "commands.h"

#include <filesystem>

namespace opdiff::cli {

void add_targets(Command& command, Request& request) {
  command.names("--target",
                "A name from list, FILE.so or FILE.py:FUNCTION (default: those marked *)",
                request.targets);
}

std::vector<Option> add_suites(Command& command, Request& request) {
  std::vector<Option> options = {
      command.names("--op", "Operators (default: all that the target has)", request.ops),
      command.names("--path", "Precision paths (default: the target's own)", request.paths),
      command.value("--seed", "N", "Of the inputs (default: 0)",
                    [&](const std::string& text) { request.seed = parse_seed(text); })};
  command.value("--suite", "FILE", "A TOML file of statements and a model's shapes", request.suite);
  return options;
}

Option add_tier(Command& command, Request& request) {
  return command.value("--tier", "TIER", "quick (default) or full",
                       [&](const std::string& text) { request.tier = parse_tier(text); });
}

void add_settings(Command& command, Request& request) {
  command.list(
      "--set", "KEY=VALUE",
      "Fix a size or an option (KEY=A,B sweeps it), or state a limit such as multiple_of.k=16",
      [&](const Command::Words& texts) { request.sweep = parse_sweep(texts); });
}

void add_selection(Command& command, Request& request) {
  std::vector<Option> of_suites = add_suites(command, request);
  of_suites.push_back(add_tier(command, request));
  add_settings(command, request);
  const Option cases = command.list("--case", "TEXT", "Run this case alone", request.cases);
  for (const Option& option : of_suites) cases.exclude(option);
}

Option add_tolerance(Command& command, Request& request) {
  return command.value("--tolerance", "FILE", "Widen the limits as opdiff calibrate measured",
                       request.tolerance);
}

const std::optional<Shard>& add_shard(Command& command, Output& output) {
  auto& shard = command.keep<std::optional<Shard>>();
  command.value(
      "--shard", "I/N", "Run one share of N; slurm, mpi or auto take it from the launcher",
      [&](const std::string& text) {
        const std::string number = std::to_string(shard.emplace(parse_shard(text)).index + 1);
        for (std::string* file : {&output.json, &output.junit, &output.html}) {
          const std::size_t place = file->find("{shard}");
          if (place != std::string::npos) {
            file->replace(place, std::string_view("{shard}").size(), number);
          } else if (text.find('/') == std::string::npos && !file->empty() && *file != "-") {
            // Every task has the same command line, and would write the same file.
            file->insert(file->size() - std::filesystem::path(*file).extension().string().size(),
                         "-" + number);
          }
        }
      });
  return shard;
}

std::vector<std::string> files_of(const Request& request) {
  std::vector<std::string> files = {request.suite, request.tolerance};
  for (const std::string& target : request.targets) {
    const std::string file = target.substr(0, target.rfind(':'));
    if (std::filesystem::is_regular_file(file)) files.push_back(file);
  }
  return files;
}

}  // namespace opdiff::cli
