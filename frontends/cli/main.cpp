#include "commands.h"

#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>

#include <CLI/CLI.hpp>

#include <cstdlib>
#include <iostream>

namespace opdiff::cli {
namespace {

constexpr int could_not_judge = static_cast<int>(Verdict::unjudged);

CLI::Option* add_value(CLI::App& command, const char* name, const char* type, const char* help,
                       const std::function<void(const std::string&)>& take) {
  return command.add_option_function<std::string>(name, take, help)->type_name(type);
}

CLI::Option* add_list(CLI::App& command, const char* name, const char* type, const char* help,
                      std::vector<std::string>& values) {
  return command.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
}

/// The options that choose the cases.
void add_selection(CLI::App& run, Request& request) {
  const auto names = [&](const char* name, std::vector<std::string>& values, const char* help) {
    return add_list(run, name, "NAME", help, values)->delimiter(',');
  };
  const auto value = std::bind_front(add_value, std::ref(run));
  const auto suite_options = {
      names("--op", request.ops, "Operators (default: all that the target has)"),
      names("--path", request.paths, "Precision paths (default: the target's own)"),
      value("--tier", "TIER", "quick (default) or full",
            [&](const std::string& text) { request.tier = parse_tier(text); }),
      value("--seed", "N", "Of the inputs (default: 0)",
            [&](const std::string& text) { request.seed = parse_seed(text); })};
  run.add_option_function<std::vector<std::string>>(
         "--set",
         [&](const std::vector<std::string>& texts) { request.sweep = parse_sweep(texts); },
         "Fix a size or an option (KEY=A,B sweeps it), or state a limit such as multiple_of.k=16")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  run.add_option("--suite", request.suite, "A TOML file of statements and a model's shapes")
      ->type_name("FILE");
  CLI::Option* cases = add_list(run, "--case", "TEXT", "Run this case alone", request.cases);
  for (CLI::Option* option : suite_options) cases->excludes(option);
}

/// The options of every command that gives a verdict.
void add_reporting(CLI::App& run, RunArguments& arguments) {
  const auto value = std::bind_front(add_value, std::ref(run));
  run.add_option("--json", arguments.json, "Write a JSON report; - is standard output")
      ->type_name("FILE");
  run.add_option("--junit", arguments.junit, "Write a JUnit XML report")->type_name("FILE");
  run.add_option("--html", arguments.html, "Write a page with pictures of each fault")
      ->type_name("FILE");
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
  CLI::App* exporting = app.add_subcommand("export", "Write cases to files, to be run elsewhere");
  CLI::App* check = app.add_subcommand("check", "Judge the outputs that came back for them");
  CLI::App* record = app.add_subcommand("record", "Judge a few cases, and save their outputs");
  CLI::App* replay = app.add_subcommand("replay", "Judge saved outputs again");
  CLI::App* selftest = app.add_subcommand(
      "selftest", "Score opdiff on faulty and sound kernels, beside common rules");
  add_list(*selftest, "--target", "START",
           "Only the kernels whose names start so, as in faulty:gemm", arguments.request.targets)
      ->delimiter(',');
  selftest->add_flag("--stop-early", arguments.stops_early,
                     "Stop each kernel at its first finding");
  selftest->add_flag("--no-rules", arguments.skips_rules, "Leave out the common rules");
  selftest->add_option("--json", arguments.json, "Write the scores; - is standard output")
      ->type_name("FILE");
  record->add_option("file", arguments.recordings, "The new recording")
      ->required()
      ->expected(1)
      ->allow_extra_args(false);
  replay->add_option("files", arguments.recordings, "Recordings")->required();
  exporting->add_option("folder", arguments.folder, "A new folder")->required();
  exporting->add_option("--format", arguments.format, "hdf5 (default), safetensors or npz")
      ->type_name("NAME");
  check->add_option("folder", arguments.folder, "The folder that export wrote")->required();
  add_list(*check, "--case", "TEXT", "Judge this case alone", arguments.request.cases);
  for (CLI::App* command : {run, record}) {
    add_list(*command, "--target", "NAME",
             "A name from list, FILE.so or FILE.py:FUNCTION (default: those marked *)",
             arguments.request.targets)
        ->delimiter(',');
  }
  for (CLI::App* command : {run, exporting, record, selftest})
    add_selection(*command, arguments.request);
  for (const char* name : {"--set", "--case"}) selftest->remove_option(selftest->get_option(name));
  for (CLI::App* command : {run, check, record, replay}) add_reporting(*command, arguments);
  std::string topic;
  app.add_subcommand("list", "Show the operators, paths and targets")
      ->add_option("topic", topic, "operators, paths, targets, coverage or faults (default: all)");

  if (argc > 1 && argv[1][0] != '-')
    choose("command", argv[1], {"run", "list", "selftest", "export", "check", "record", "replay"});
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : could_not_judge;
  }
  if (run->parsed()) return static_cast<int>(run_command(arguments));
  if (selftest->parsed()) return static_cast<int>(selftest_command(arguments));
  if (exporting->parsed()) return static_cast<int>(export_command(arguments));
  if (check->parsed()) return static_cast<int>(check_command(arguments));
  if (record->parsed()) return static_cast<int>(record_command(arguments));
  if (replay->parsed()) return static_cast<int>(replay_command(arguments));
  list_command(topic);
  return 0;
}

}  // namespace
}  // namespace opdiff::cli

int main(int argc, char** argv) {
  // A target's OpenMP threads would spin on the cores that judge its results.
  setenv("OMP_WAIT_POLICY", "passive", 0);
  try {
    return opdiff::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "opdiff: " << error.what() << '\n';
    return opdiff::cli::could_not_judge;
  }
}
