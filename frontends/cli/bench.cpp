#include "commands.h"

#include <opdiff/jobs/regression/bench.h>
#include <opdiff/jobs/regression/limits.h>
#include <opdiff/ops/number.h>

namespace opdiff::cli {
namespace {

using namespace regression;

void show(std::string_view doing, Index done, Index total) {
  show_progress(progress_text(std::string(doing), done, total));
}

Option add_share(Command& command, const char* name, const char* help, auto& share) {
  return command.value(name, "PERCENT", help, [name, &share](std::string text) {
    if (text.ends_with('%')) text.pop_back();
    share = parse_real(name, text, 0, 1000) / 100;
  });
}

void add_margin(Command& command, Rules& rules) {
  add_share(command, "--margin", "A change up to this is no change (default: 5)", rules.margin);
}

std::vector<Option> add_drift(Command& command, Rules& rules) {
  return {
      add_share(command, "--drift",
                "What a machine may drift unseen between two runs (default: 3 to 10)", rules.drift),
      command.flag("--any-machine", "Take another machine's times as this one's",
                   rules.trusts_other_machines)};
}

void add_seconds(Command& command, const char* help, std::optional<double>& seconds) {
  command.value("--seconds", "N", help, [&seconds](const std::string& text) {
    seconds = parse_real("--seconds", text, 0, 3600);
  });
}

void add_kernels(Command& command) {
  auto& bench = command.keep<Bench>();
  add_targets(command, bench.request);
  add_selection(command, bench.request);
  const Option against = command.value(
      "--against", "TARGET", "The old build, to be timed in turn with --target", bench.against);
  against.exclude(command.value("--baseline", "FILE", "Compare with the times that --save wrote",
                                bench.baseline));
  command.value("--save", "FILE", "Write the times as Google Benchmark's JSON", bench.save);
  command.value("--cache", "STATE", "cold (default) or warm", [&](const std::string& text) {
    bench.cache = static_cast<Cache>(choose("cache state", text, {"cold", "warm"}));
  });
  add_seconds(command, "The most for a case (default: 1; 5 with --baseline; 10 with --against)",
              bench.seconds);
  add_margin(command, bench.rules);
  for (const Option& option : add_drift(command, bench.rules)) against.exclude(option);
  const Output& output = add_output(command);
  command.does([&] {
    if (bench.save == "-") throw UsageError("--save needs a file, not standard output");
    std::vector<std::string> files = files_of(bench.request);
    files.push_back(files_of({.targets = {bench.against}}).back());
    files.push_back(bench.baseline);
    Output{.json = bench.save}.check(files);
    files.push_back(bench.save);
    output.check(files);
    return output.publish(bench_kernels(bench, show));
  });
}

void add_compare(Command command) {
  auto& before = command.keep<std::string>();
  auto& after = command.keep<std::string>();
  auto& rules = command.keep<Rules>();
  command.word("old", "The baseline's times", before).require();
  command.word("new", "The new times", after).require();
  add_margin(command, rules);
  add_drift(command, rules);
  const Output& output = add_output(command);
  command.does([&] {
    output.check({before, after});
    return output.publish(bench_files(before, after, rules));
  });
}

void add_programs(Command command) {
  auto& programs = command.keep<Programs>();
  command.word("old", "The old program", programs.before).require();
  command.word("new", "The new program", programs.after).require();
  command.rest("Arguments for both, such as --benchmark_filter=gemm", programs.arguments);
  add_seconds(command, "The most for each benchmark (default: 10)", programs.seconds);
  add_margin(command, programs.rules);
  const Output& output = add_output(command);
  command.does([&] {
    output.check({programs.before, programs.after});
    return output.publish(bench_programs(programs, show));
  });
}

void add_server(Command command) {
  auto& options = command.keep<gate::Options>();
  auto& load = command.keep<Load>();
  command.word("gate", "The gate's TOML file", options.file).require();
  command.names("--suite", "These suites alone", options.suites);
  command.list("--latency", "WHICH=TIME",
               "The most for an answer, such as p50=800ms, p95=2s or max=5s",
               [&](const Command::Words& texts) {
                 for (const std::string& text : texts)
                   load.latencies.push_back(parse_latency_limit(text));
               });
  for (const auto& [name, place] :
       {std::pair("--tokens-per-second", &load.tokens_per_second),
        std::pair("--requests-per-second", &load.requests_per_second)}) {
    command.value(name, "N", "The least, of all clients together",
                  [name = name, place = place](const std::string& text) {
                    *place = parse_real(name, text, 0, 1e9);
                  });
  }
  command.value(
      "--clients", "N", "Requests that are open at once (default: 1)",
      [&](const std::string& text) { load.clients = parse_integer("--clients", text, 1, 256); });
  command.value("--requests", "N", "For each suite (default: 20, or what the limits need)",
                [&](const std::string& text) {
                  load.requests = parse_integer("--requests", text, 1, 1000000);
                });
  const Output& output = add_output(command);
  command.does([&] {
    output.check(gate::files_of(options));
    options.on_progress = show_progress;
    return output.publish(bench_server(options, load));
  });
}

}  // namespace

void add_bench(Command& opdiff) {
  Command bench = opdiff.subcommand("bench", "Time the kernels that pass, and compare speeds");
  add_kernels(bench);
  add_compare(bench.subcommand("compare", "Compare two files of Google Benchmark's JSON"));
  add_programs(bench.subcommand("programs", "Run two Google Benchmark programs in turn"));
  add_server(
      bench.subcommand("server", "Hold a gate's servers to limits on latency and throughput"));
}

}  // namespace opdiff::cli
