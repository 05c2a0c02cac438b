// The files that a gate reads, so that nothing is written over them.
#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/history.h>

#include <fmt/format.h>

namespace opdiff::gate {
namespace {

void add_words(const Program& program, Words& files) {
  Words words = program.words;
  for (const Setting& variable : program.variables) words.push_back(variable.value);
  std::string option;
  for (const std::string& word : words) {
    // A word may be an option with its value, or a line for a shell.
    Words pieces = split(word, " =\"'");
    if (pieces.size() > 1) pieces.insert(pieces.end(), {word, word.substr(word.find('=') + 1)});
    for (const std::string& piece : pieces) {
      const fs::path file = program.folder / piece;
      std::error_code too_long;
      if (fs::is_regular_file(file, too_long) || fs::exists(file / "config.json", too_long) ||
          ((option == "--model" || option == "--tokenizer") && fs::exists(file, too_long)))
        files.push_back(file);
      option = piece;
    }
  }
}

void add_suite(const Gate& gate, const GateSuite& suite, Words& files) {
  for (const CaseFile& one : suite.cases) files.push_back(gate.folder / one.name);
  for (const Words* patterns :
       {&suite.models, &suite.tokenizers, &suite.engine, &suite.libraries}) {
    for (const std::string& pattern : *patterns) {
      files.push_back(gate.folder / pattern);
      for (const fs::path& file : matching_files(gate.folder, pattern))
        files.push_back(gate.folder / file);
    }
  }
  add_words(suite.program, files);
  if (!suite.request.suite.empty()) files.push_back(suite.request.suite);
  for (const std::string& target : suite.request.targets) {
    if (fs::path(target).is_absolute()) files.push_back(target.substr(0, target.rfind(':')));
  }
}

}  // namespace

std::vector<std::string> files_of(const Options& options) {
  const Gate gate = read_gate(options);
  Words files = {gate.file, gate.baseline};
  for (const GateSuite& suite : gate.suites) add_suite(gate, suite, files);
  if (!gate.patrol.alert.empty()) files.push_back(gate.folder / gate.patrol.alert[0]);
  const auto is_history = [&](const std::string& file) {
    return is_within(gate.history, file) && is_within(file, gate.history);
  };
  if (!can_be_history(gate.history) || std::ranges::any_of(files, is_history)) {
    throw UsageError(fmt::format("the history needs a file of its own, and '{}' holds other things",
                                 gate.history.string()));
  }
  files.push_back(gate.history);
  return files;
}

}  // namespace opdiff::gate
