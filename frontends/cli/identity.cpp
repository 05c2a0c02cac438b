#include "commands.h"

#include <opdiff/identity/jit/audit.h>
#include <opdiff/jobs/identity/describe.h>
#include <opdiff/report/page.h>

#include <unistd.h>
#include <iostream>

namespace opdiff::cli {
namespace {

Verdict audit(AuditRequest request, const Output& output) {
  std::vector<std::string> inputs = request.command;
  std::erase_if(inputs, [](const std::string& word) {
    std::error_code too_long;
    return !std::filesystem::is_regular_file(word, too_long);
  });
  output.check(inputs);
  request.output = &output.text() == &std::cerr ? STDERR_FILENO : STDOUT_FILENO;
  request.notify = [](const std::string& line) {
    std::cerr << "opdiff: " + printable(line) + '\n';
  };
  return output.publish(audit_jit_caches(request));
}

}  // namespace

void add_identity(Command& opdiff) {
  Command command =
      opdiff.subcommand("identity", "Show what really runs, diff it, or audit JIT caches");
  auto& request = command.keep<Request>();
  auto& audited = command.keep<AuditRequest>();
  auto& files = command.keep<Command::Words>();
  auto& is_diff = command.keep<bool>();
  command.names("--target", "Also what this loads: a name from list, FILE.so or FILE.py:FUNCTION",
                request.targets);
  add_selection(command, request);
  command.flag("--diff", "Show what changed between two files", is_diff);
  command.words("files", "For --diff: two JSON identities, reports or records", files);
  command.value("--hashes", "DIR", "Where audits keep them (default: ~/.local/state/opdiff/jit)",
                [&](const std::string& folder) { audited.hashes = folder; });
  command.rest("Run it, and audit the DeepJIT, DeepGEMM and Triton kernels that it uses",
               audited.command);
  const Output& output = add_output(command);
  command.does([&] {
    const bool is_audit = !audited.command.empty() || !audited.hashes.empty();
    if ((is_audit && is_diff) || ((is_audit || is_diff) && !request.targets.empty()))
      throw UsageError("give only one of --target, --diff and -- COMMAND");
    if (files.size() != (is_diff ? 2 : 0))
      throw UsageError(is_diff ? "--diff takes two files" : "a command to audit comes after --");
    if (is_audit) return audit(audited, output);
    for (const std::string& file : is_diff ? files : files_of(request)) output.check({file});
    return output.publish(is_diff ? diff_identities(files[0], files[1])
                                  : describe_identity(request, {output.observer({}).on_progress}));
  });
}

}  // namespace opdiff::cli
