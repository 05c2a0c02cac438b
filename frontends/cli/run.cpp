// The commands that judge cases: here and now, from files, or from a recording.
#include "commands.h"

#include <opdiff/check/calibrated.h>
#include <opdiff/core/disk.h>
#include <opdiff/jobs/exchange/exchange.h>
#include <opdiff/jobs/gate/gate.h>
#include <opdiff/jobs/recording/recording.h>
#include <opdiff/jobs/shards/shards.h>
#include <opdiff/jobs/signoff/migration.h>
#include <opdiff/jobs/signoff/subject.h>

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace opdiff::cli {
namespace {

namespace fs = std::filesystem;

Verdict judge(Plan plan, const Output& output, const std::optional<Shard>& shard = {}) {
  if (shard) keep_shard(*shard, plan);
  plan.report.program = output.program;
  const Observer observer = output.observer(plan.report);
  for (const Section& judged : plan.report.sections) observer.on_section(judged);
  return output.publish(run(plan, observer));
}

void add_run_itself(Command command) {
  auto& request = command.keep<Request>();
  add_targets(command, request);
  add_selection(command, request);
  add_tolerance(command, request);
  auto& old = command.keep<std::string>();
  command.value("--against", "TARGET|DIR",
                "Judge the old kernel too, and say how far apart the two are", old);
  Output& output = add_output(command);
  const std::optional<Shard>& shard = add_shard(command, output);
  command.does([&] {
    output.check(files_of(request));
    if (!old.empty()) {
      output.check(files_of({.targets = {old}}));
      if (shard) throw UsageError("--against excludes --shard");
      return output.publish(
          run_against(request, old, output.program, std::bind_front(&Output::observer, &output)));
    }
    return judge(std::ranges::any_of(request.targets, names_a_folder) ? plan_subjects(request)
                                                                      : make_plan(request),
                 output, shard);
  });
}

void add_export(Command command) {
  auto& request = command.keep<Request>();
  auto& folder = command.keep<std::string>();
  auto& format = command.keep<std::string>() = "hdf5";
  command.word("folder", "A new folder", folder).require();
  command.value("--format", "NAME", "hdf5 (default), safetensors or npz", format);
  add_selection(command, request);
  command.does([&, program = command.program()] {
    const Plan plan = plan_export(request);
    export_cases(plan, folder, format);
    for (const SectionPlan& section : plan.sections)
      fmt::print("{} {}: {}\n", section.kernel.op, section.path.name,
                 counted(std::ssize(section.cases), "case"));
    fmt::print(
        "For each file in {}, save the results under the same name in {}. Then run:\n  {} check "
        "{}\n",
        (fs::path(folder) / "inputs").string(), (fs::path(folder) / "outputs").string(),
        shell_word(program), shell_word(folder));
    return Verdict::passed;
  });
}

void add_check(Command command) {
  auto& request = command.keep<Request>();
  auto& folder = command.keep<std::string>();
  command.word("folder", "The folder that export wrote", folder).require();
  command.list("--case", "TEXT", "Judge this case alone", request.cases);
  add_tolerance(command, request);
  Output& output = add_output(command);
  const std::optional<Shard>& shard = add_shard(command, output);
  command.does([&] {
    output.check({folder + "/manifest.json", request.tolerance});
    Plan plan = plan_check(folder, request.cases);
    std::string words = shell_word(folder);
    if (!request.tolerance.empty()) {
      apply_tolerance(request.tolerance, plan);
      words += " --tolerance " + shell_word(request.tolerance);
    }
    plan.report.reproduce =
        fmt::format("{} check {} --case {{}}", shell_word(output.program), words);
    return judge(plan, output, shard);
  });
}

Verdict record(const Request& request, const fs::path& file, const Output& output) {
  Plan plan = make_plan(request);
  plan.report.program = output.program;
  if (file == "-") throw UsageError("a recording needs a file, not standard output");
  // It may be the only copy from a machine that is hard to come by.
  if (fs::exists(file))
    throw UsageError(fmt::format("'{}' exists; remove it or choose another name", file.string()));
  if (!fs::is_directory(fs::absolute(file).parent_path()))
    throw UsageError(fmt::format("cannot write '{}': its folder does not exist", file.string()));
  Recorder recorder(plan);
  Observer observer = output.observer(plan.report);
  // Saved after each section, so that a run that is stopped keeps what it has.
  observer.on_section = [&, show = observer.on_section](const Section& section) {
    const Recording& recording = recorder.add(section);
    if (!recording.sections.empty()) replace_file(file, to_json(recording));
    show(section);
  };
  return output.publish(run(plan, observer));
}

void add_record(Command command) {
  auto& request = command.keep<Request>();
  auto& file = command.keep<std::string>();
  command.word("file", "The new recording", file).require();
  add_targets(command, request);
  add_selection(command, request);
  const Output& output = add_output(command);
  command.does([&] {
    std::vector<std::string> files = files_of(request);
    files.push_back(file);
    output.check(files);
    return record(request, file, output);
  });
}

void add_replay(Command command) {
  auto& files = command.keep<Command::Words>();
  command.words("files", "Recordings", files).require();
  const Output& output = add_output(command);
  command.does([&] {
    output.check(files);
    std::vector<Recording> recordings;
    recordings.reserve(files.size());
    for (const std::string& file : files) recordings.push_back(read_recording(file));
    return judge(plan_replay(recordings), output);
  });
}

void add_merge(Command command) {
  auto& files = command.keep<Command::Words>();
  command.words("files", "The JSON report of each shard", files).require();
  const Output& output = add_output(command);
  command.does([&] {
    output.check(files);
    if (format_of_file(files[0]) == "opdiff-gate")
      return output.publish(merge_gate_reports({files.begin(), files.end()}));
    const Report report = merge_reports(files);
    std::ranges::for_each(report.sections, output.observer(report).on_section);
    return output.publish(report);
  });
}

}  // namespace

void add_run(Command& opdiff) {
  add_run_itself(opdiff.subcommand("run", "Judge kernels"));
  add_export(opdiff.subcommand("export", "Write cases to files, to be run elsewhere"));
  add_check(opdiff.subcommand("check", "Judge the outputs that came back for them"));
  add_record(opdiff.subcommand("record", "Judge a few cases, and save their outputs"));
  add_replay(opdiff.subcommand("replay", "Judge saved outputs again"));
  add_merge(opdiff.subcommand("merge", "Join the reports of a run's shards"));
}

}  // namespace opdiff::cli
