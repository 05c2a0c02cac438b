#include "commands.h"

#include <opdiff/jobs/quality/quality.h>
#include <opdiff/report/page.h>

#include <iostream>

namespace opdiff::cli {

void add_quality(Command& opdiff) {
  Command command = opdiff.subcommand("quality", "Compare repeated task scores before and after");
  auto& request = command.keep<QualityRequest>();
  auto& files = command.keep<Command::Words>();
  command.words("scores", "BEFORE and AFTER, each a file or a folder; or one file with both",
                files);
  command.list("--before", "FILE", "Scores before; it can be repeated", request.before.files);
  command.list("--after", "FILE", "Scores after", request.after.files);
  command.value("--before-command", "TEXT", "A shell command that prints one run's scores",
                request.before.command);
  command.value("--after-command", "TEXT", "The same, after", request.after.command);
  command.value("--repeats", "N", "Of each command (default: 5)", [&](const std::string& text) {
    request.repeats = static_cast<int>(parse_integer("--repeats", text, 3, 10000));
  });
  command.list("--allow", "[METRIC=]AMOUNT",
               "The loss that is acceptable: 0.5pp, 1% of the score before, or 0.005",
               request.allowances);
  command.list("--metric", "NAME", "Judge these alone: a task, a metric or TASK/METRIC",
               request.metrics);
  command.list("--higher-is-better", "NAME", "For these metrics", request.higher_is_better);
  command.list("--lower-is-better", "NAME", "For these", request.lower_is_better);
  command.list("--signoff", "RECORD", "Tie any difference to this sign-off", request.records);
  command.value("--confidence", "LEVEL", "Of the intervals (default: 95%)", request.confidence);
  const Output& output = add_output(command);
  command.does([&] {
    if (files.size() > 2)
      throw UsageError("put each side's files in a folder, or repeat --before and --after");
    if (files.size() == 1) request.both = files;
    if (files.size() == 2) {
      request.before.files.push_back(files[0]);
      request.after.files.push_back(files[1]);
    }
    for (const auto* inputs :
         {&request.before.files, &request.after.files, &request.both, &request.records})
      output.check(*inputs);
    request.notify = [](const std::string& line) { std::cerr << printable(line) + '\n'; };
    return output.publish(compare_quality(request));
  });
}

}  // namespace opdiff::cli
