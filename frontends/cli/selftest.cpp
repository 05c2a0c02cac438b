#include "commands.h"

#include <opdiff/jobs/selftest/selftest.h>

namespace opdiff::cli {
namespace {

struct Arguments {
  Request request;
  Output output;
  bool stops_early = false;
  bool skips_rules = false;
};

Verdict score(const Arguments& arguments) {
  const Output& output = arguments.output;
  output.check(files_of(arguments.request));
  const bool is_full = arguments.request.tier == Tier::full;
  const Selftest test{arguments.request, arguments.stops_early || is_full,
                      !arguments.skips_rules && !is_full};
  const std::vector<Score> scores = run_selftest(test, [&](const Score& one) {
    show_progress("");
    output.text() << remark_on(one) << std::flush;
    show_progress(one.name);
  });
  show_progress("");
  output.text() << scoreboard(scores) << std::flush;
  if (!output.json.empty()) write_output(output.json, to_json(test, scores));
  return verdict_of(test, scores);
}

}  // namespace

void add_selftest(Command& opdiff) {
  Command command = opdiff.subcommand(
      "selftest", "Score opdiff on faulty and sound kernels, beside common rules");
  auto& arguments = command.keep<Arguments>();
  Request& request = arguments.request;
  command.names("--target", "Only the kernels whose names start so, as in faulty:gemm",
                request.targets);
  add_suites(command, request);
  add_tier(command, request);
  command.flag("--stop-early", "Stop each kernel at its first finding", arguments.stops_early);
  command.flag("--no-rules", "Leave out the common rules", arguments.skips_rules);
  command.value("--json", "FILE", "Write the scores; - is standard output", arguments.output.json);
  command.does([&] { return score(arguments); });
}

}  // namespace opdiff::cli
