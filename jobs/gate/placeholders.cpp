// A misspelt placeholder would be passed on as it is, and a case or a dump would go unseen.
#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/file.h>

#include <fmt/format.h>

#include <array>

namespace opdiff::gate {
namespace {

/// Whether one starts with the other, or they share all their letters but one.
bool resembles(std::string name, std::string known) {
  if (name.size() > 1 && (name.starts_with(known) || known.starts_with(name))) return true;
  std::ranges::sort(name);
  std::ranges::sort(known);
  std::string shared;
  std::ranges::set_intersection(name, known, std::back_inserter(shared));
  return shared.size() + 1 >= std::max(name.size(), known.size());
}

/// Each NAME of "{NAME}", but for a shell's "${NAME}", a template's "{{NAME}}" and awk's
/// statements.
Words braced_names(const std::string& word) {
  constexpr std::array statements = {"print", "next", "nextfile", "exit", "getline"};
  Words names;
  for (std::size_t i = 0; i < word.size(); ++i) {
    if (word[i] != '{' || (i > 0 && (word[i - 1] == '$' || word[i - 1] == '{'))) continue;
    const std::size_t end =
        lower_case(word).find_first_not_of("abcdefghijklmnopqrstuvwxyz_-", i + 1);
    if (end == std::string::npos || end == i + 1 || word[end] != '}') continue;
    std::string name = word.substr(i + 1, end - i - 1);
    if (!contains(statements, name)) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

void check_placeholders(const GateSuite& suite) {
  constexpr std::array all = {"input", "text",  "case",      "output",
                              "port",  "model", "tokenizer", "threads"};
  constexpr std::array declared = {"model", "tokenizer", "threads"};
  const bool is_command = suite.kind == SuiteKind::command;
  std::vector<std::string_view> known = {"{port}"};
  if (is_command) known = {"{input}", "{text}", "{case}", "{output}"};
  known.insert(known.end(), {"{model}", "{tokenizer}", "{threads}"});
  const Program program = suite.program_with({});
  const bool lacks_input =
      is_command && !mentions(program, "{input}") && !mentions(program, "{text}");
  Words words = program.words;
  for (const Setting& variable : program.variables) words.push_back(variable.value);
  for (const std::string& word : words) {
    for (const std::string& name : braced_names(word)) {
      if (contains(declared, name))
        throw UsageError(fmt::format("{{{0}}} is used, but the suite has no {0}", name));
      const std::string braced = '{' + name + '}';
      if ((lacks_input && (word == braced || word.ends_with('=' + braced))) ||
          std::ranges::any_of(all, std::bind_front(resembles, lower_case(name))))
        choose("placeholder", braced, known);
    }
  }
}

}  // namespace opdiff::gate
