#include "commands.h"

#include <opdiff/jobs/gate/gate.h>

#include <fmt/format.h>

namespace opdiff::cli {
namespace {

void add_file(Command& command, gate::Options& options) {
  command.word("gate", "The gate's TOML file", options.file).require();
}

void add_history(Command& command, gate::Options& options) {
  command.value("--history", "FILE", "The log of verdicts (default: GATE.history.jsonl)",
                options.history);
}

gate::Options& add_running(Command& command) {
  auto& options = command.keep<gate::Options>();
  add_file(command, options);
  command.names("--suite", "These suites alone", options.suites);
  command.value(
      "--jobs", "N", "Models that run at once (default: 4)",
      [&](const std::string& text) { options.jobs = parse_integer("--jobs", text, 1, 1024); });
  command.value("--label", "TEXT", "For the history, such as the commit", options.label);
  add_history(command, options);
  options.on_progress = [](const std::string& line) { show_progress(fmt::format("{:.78}", line)); };
  return options;
}

void add_choice(Command& command, gate::Options& options, const char* tier_help) {
  command.value("--tier", "TIER", tier_help,
                [&](const std::string& text) { options.tier = gate::parse_gate_tier(text); });
  command.names("--tag", "Only cases with one of these tags", options.tags);
  command.flag("--strict", "Fail on a case that matches only when it is run again", options.strict);
}

void add_record(Command command) {
  auto& options = add_running(command);
  auto& reason = command.keep<std::string>();
  command.value("--reason", "TEXT", "Why the baseline changes; it is logged", reason).require();
  const Output& output = add_output(command);
  command.does([&] {
    output.check(gate::files_of(options));
    return output.publish(gate::record(options, reason));
  });
}

void add_check(Command command) {
  auto& options = add_running(command);
  add_choice(command, options, "quick, pull-request or release (default)");
  Output& output = add_output(command);
  const std::optional<Shard>& shard = add_shard(command, output);
  command.does([&] {
    if (shard) options.shard = *shard;
    output.check(gate::files_of(options));
    return output.publish(gate::check(options));
  });
}

void add_accept(Command command) {
  auto& options = command.keep<gate::Options>();
  auto& drift = command.keep<gate::Drift>();
  add_file(command, options);
  command.value("--case", "SUITE/CASE", "As check names it", drift.case_name).require();
  command.value("--hash", "HASH", "The new hash that check shows", drift.hash).require();
  command.value("--reason", "TEXT", "Why the output changed", drift.reason).require();
  command.value("--impact", "TEXT", "What that means for users", drift.impact).require();
  command.does([&] {
    gate::accept(options, drift);
    fmt::print("Added to {}. Every report will list it.\n", options.file);
    return Verdict::passed;
  });
}

void add_changes(Command command) {
  auto& options = command.keep<gate::Options>();
  auto& name = command.keep<std::string>();
  add_file(command, options);
  add_history(command, options);
  command.value("--case", "TEXT", "Only cases whose name has this", name);
  const Output& output = add_output(command);
  command.does([&] {
    output.check(gate::files_of(options));
    return output.publish(gate::history(options, name));
  });
}

void add_patrol(Command command) {
  auto& options = add_running(command);
  auto& patrol = command.keep<gate::Patrol>();
  auto& rounds = command.keep<Index>();
  options.tier = gate::GateTier::quick;
  add_choice(command, options, "quick (default), pull-request or release");
  command.value("--every", "TIME", "Such as 30s or 2h (default: 5m)", [&](const std::string& text) {
    patrol.seconds = gate::parse_duration("--every", text);
  });
  command.value(
      "--rounds", "N", "Stop after so many (default: never)",
      [&](const std::string& text) { rounds = parse_integer("--rounds", text, 1, largest_size); });
  command.rest("What to run on a mismatch or a drift (default: the gate file's)", patrol.alert);
  const Output& output = add_output(command);
  command.does([&] {
    output.check(gate::files_of(options));
    return gate::patrol(options, patrol, rounds,
                        [&](const Document& round) { std::ignore = output.publish(round); });
  });
}

void add_init(Command command) {
  auto& starter = command.keep<gate::Starter>();
  command.word("place", "A folder (default: this one), or the gate file's name", starter.place);
  command.value("--url", "URL", "Of an OpenAI-compatible server", starter.url);
  command.value("--target", "NAME", "For operator cases, as in run", starter.target);
  command.rest("The engine, with {input}; or a server to start, with {port}", starter.command);
  command.does([&, program = command.program()] {
    const std::vector<std::filesystem::path> files = gate::init(starter);
    for (const std::filesystem::path& file : files) fmt::print("wrote {}\n", file.string());
    fmt::print("Look over the last one. Then run:\n  {} gate record {} --reason 'First baseline'\n",
               shell_word(program), shell_word(files.back().string()));
    return Verdict::passed;
  });
}

}  // namespace

void add_gate(Command& opdiff) {
  Command gate = opdiff.subcommand("gate", "Stop a release if any output has changed");
  add_init(gate.subcommand("init", "Write a gate file and a starter set of cases"));
  add_record(gate.subcommand("record", "Replace the baseline"));
  add_check(gate.subcommand("check", "Compare with the baseline"));
  add_accept(gate.subcommand("accept", "Let one case give one new output"));
  add_changes(gate.subcommand("history", "Tell when cases changed"));
  add_patrol(gate.subcommand("patrol", "Check on a timer, and raise an alert"));
}

}  // namespace opdiff::cli
