#include "commands.h"

#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>

#include <CLI/CLI.hpp>

#include <iostream>

namespace opdiff::cli {
namespace {

constexpr int could_not_judge = static_cast<int>(Verdict::unjudged);

void add_run_options(CLI::App& run, RunArguments& arguments) {
  Request& request = arguments.request;
  const auto names = [&](const char* name, std::vector<std::string>& values, const char* help) {
    return run.add_option(name, values, help)->type_name("NAME")->allow_extra_args(false);
  };
  const auto value = [&](const char* name, const char* type, const char* help,
                         const std::function<void(const std::string&)>& take) {
    return run.add_option_function<std::string>(name, take, help)->type_name(type);
  };
  names("--target", request.targets, "What to judge (default: cpu, onednn, ggml)")->delimiter(',');
  const auto suite_options = {
      names("--op", request.ops, "Operators (default: all that the target has)")->delimiter(','),
      names("--path", request.paths, "Precision paths (default: the target's own)")->delimiter(','),
      run.add_option_function<std::vector<std::string>>(
             "--set",
             [&](const std::vector<std::string>& texts) { request.sweep = parse_sweep(texts); },
             "Fix a size or an option; KEY=A,B sweeps the values")
          ->type_name("KEY=VALUE")
          ->allow_extra_args(false),
      value("--tier", "TIER", "quick (default) or full",
            [&](const std::string& text) { request.tier = parse_tier(text); }),
      value("--seed", "N", "Of the inputs (default: 0)",
            [&](const std::string& text) { request.seed = parse_seed(text); })};
  CLI::Option* cases = names("--case", request.cases, "Run this case alone")->type_name("TEXT");
  for (CLI::Option* option : suite_options) cases->excludes(option);

  run.add_option("--json", arguments.json, "Write a JSON report; - is standard output")
      ->type_name("FILE");
  run.add_option("--junit", arguments.junit, "Write a JUnit XML report")->type_name("FILE");
  value("--threads", "N", "Use at most this many (default: all cores)",
        [](const std::string& text) {
          limit_threads(static_cast<int>(parse_integer("--threads", text, 1, 1024)));
        });
  value("--simd", "LEVEL", "Keep opdiff's own code to baseline, sse4, avx2 or avx512",
        [](const std::string& text) { limit_simd(parse_simd_level(text)); });
}

int dispatch(int argc, char** argv) {
  CLI::App app("Judges ML kernels against an fp64 reference.", "opdiff");
  app.set_version_flag("--version", "opdiff " OPDIFF_VERSION);
  app.footer("Exit status: 0 passed, 1 failed, 2 could not judge.");
  app.require_subcommand(1);

  RunArguments arguments{.program = argv[0]};
  CLI::App* run = app.add_subcommand("run", "Judge kernels");
  add_run_options(*run, arguments);
  std::string topic;
  app.add_subcommand("list", "Show the operators, paths and targets")
      ->add_option("topic", topic, "operators, paths or targets (default: all)");

  if (argc > 1 && argv[1][0] != '-') choose("command", argv[1], {"run", "list"});
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : could_not_judge;
  }
  if (run->parsed()) return static_cast<int>(run_command(arguments));
  list_command(topic);
  return 0;
}

}  // namespace
}  // namespace opdiff::cli

int main(int argc, char** argv) {
  try {
    return opdiff::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "opdiff: " << error.what() << '\n';
    return opdiff::cli::could_not_judge;
  }
}
