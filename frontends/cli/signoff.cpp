#include "commands.h"

#include <opdiff/core/disk.h>
#include <opdiff/jobs/signoff/calibrate.h>
#include <opdiff/jobs/signoff/signoff.h>

#include <fmt/format.h>

#include <filesystem>
#include <iostream>

namespace opdiff::cli {
namespace {

namespace fs = std::filesystem;

void add_calibrate(Command command) {
  auto& what = command.keep<CalibrationRequest>();
  auto& file = command.keep<std::string>();
  Request& request = what.request;
  request.tier = Tier::full;
  command.word("file", "The tolerance file to write; one that is there is replaced", file)
      .require();
  command
      .names("--target", "The trusted kernel, or exported folders with its outputs",
             request.targets)
      .require();
  add_suites(command, request);
  add_settings(command, request);
  command.value("--tier", "TIER", "full (default) or quick",
                [&](const std::string& text) { request.tier = parse_tier(text); });
  command.value("--seeds", "N", "How many to run (default: 4)", [&](const std::string& text) {
    what.seeds = parse_integer("--seeds", text, 1, 1000);
  });
  command.flag("--admit-unexplained", "Also take errors that opdiff cannot put down to precision",
               what.admits_unexplained);
  const Output& output = add_output(command);
  command.does([&] {
    std::vector<std::string> inputs = files_of(request);
    Output{.json = file}.check(inputs);
    if (file == "-") throw UsageError("a tolerance needs a file, not standard output");
    if (fs::exists(file) && read_file(file, 1 << 20).find("opdiff-tolerance") == std::string::npos)
      throw UsageError(fmt::format("'{}' exists, and is not a tolerance file", file));
    inputs.push_back(file);
    output.check(inputs);
    const Calibrated result = calibrate(what, output.observer({}));
    if (!result.toml.empty()) replace_file(file, result.toml);
    return output.publish(result.document);
  });
}

Verdict sign(const Request& request, const std::vector<Budget>& budgets, Output output) {
  // Either half of a record is of little use without the other.
  for (const auto& [own, other, extension] :
       {std::tuple(&output.json, output.html, ".json"), {&output.html, output.json, ".html"}}) {
    if (!own->empty() || other == "-") continue;
    *own = fs::path(other.empty() ? "signoff" : other).replace_extension(extension);
    if (fs::exists(*own))
      throw UsageError(
          fmt::format("'{}' exists; to replace a record, name it with --json and --html", *own));
  }
  output.check(files_of(request));
  SignoffRecord record = sign_off(
      request, budgets,
      fs::weakly_canonical(fs::absolute(output.json.empty() ? "-" : output.json)).parent_path(),
      output.program, output.observer({}));
  const Verdict verdict = output.publish(sheet_of(record));
  if (&output.text() == &std::cout)
    fmt::print("The record is in {} and {}\n", output.json, output.html);
  return verdict;
}

void add_signoff_itself(Command command) {
  auto& request = command.keep<Request>();
  auto& budgets = command.keep<std::vector<Budget>>();
  auto& record = command.keep<std::string>();
  command.names("--target", "The kernels to sign off; with --verify, where they are now",
                request.targets);
  std::vector<Option> of_signing = add_suites(command, request);
  add_settings(command, request);
  of_signing.push_back(add_tolerance(command, request));
  of_signing.push_back(command.list("--budget", "[INPUTS=]ERROR",
                                    "The most total error against unquantised fp64, as in 1%",
                                    [&](const Command::Words& texts) {
                                      for (const std::string& text : texts)
                                        budgets.push_back(parse_budget(text));
                                    }));
  const Option verify =
      command.value("--verify", "RECORD", "Say whether a record still holds", record);
  for (const Option& option : of_signing) verify.exclude(option);
  const Output& output = add_output(command);
  command.does([&] {
    if (record.empty()) return sign(request, budgets, output);
    if (!request.sweep.empty() || !request.suite.empty())
      throw UsageError("--verify excludes --set and --suite");
    std::vector<std::string> inputs = files_of(request);
    inputs.push_back(record);
    output.check(inputs);
    return output.publish(verify_signoff(record, request.targets));
  });
}

}  // namespace

void add_signoff(Command& opdiff) {
  add_calibrate(opdiff.subcommand("calibrate", "Measure a trusted kernel's tolerance"));
  add_signoff_itself(opdiff.subcommand("signoff", "Record how accurate a build of a kernel is"));
}

}  // namespace opdiff::cli
