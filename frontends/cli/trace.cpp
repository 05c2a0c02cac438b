#include "commands.h"

#include <opdiff/jobs/trace/trace.h>

namespace opdiff::cli {

void add_trace(Command& opdiff) {
  Command command = opdiff.subcommand("trace", "Find where two runs of a model first diverge");
  auto& request = command.keep<TraceRequest>();
  command.word("reference", "A trace: a file, or a folder of them", request.reference).require();
  command.word("target", "The same tokens on the engine under test", request.target).require();
  command.value("--noise", "TRACE", "A sound run that shows the size of rounding", request.noise);
  command.value("--map", "FILE", "Aligns the names and layouts of two engines", request.mapping);
  command.value("--precision", "NAME", "What the target computes in, if its tensors do not show it",
                request.precision);
  command.value("--export", "DIR", "Save the guilty call, for opdiff check", request.folder);
  const Output& output = add_output(command);
  command.does([&] {
    output.check(
        {request.reference, request.target, request.noise, request.mapping, request.folder});
    request.replay = shell_word(output.program) + " check " + shell_word(request.folder);
    return output.publish(compare_traces(request));
  });
}

}  // namespace opdiff::cli
