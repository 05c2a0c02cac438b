// The options that choose kernels and cases.
#include "commands.h"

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

std::vector<std::string> files_of(const Request& request) {
  std::vector<std::string> files = {request.suite, request.tolerance};
  for (const std::string& target : request.targets) {
    if (target.find('.') != std::string::npos) files.push_back(target.substr(0, target.rfind(':')));
  }
  return files;
}

}  // namespace opdiff::cli
