// The starter set: inputs at the edges of what engines get wrong.
#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/file.h>
#include <opdiff/targets/own/load.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff::gate {
namespace {

/// About 1500 tokens, with the answer at the very start.
std::string long_context() {
  std::string text = "The key is in the blue jar.\n";
  for (int i = 1; i <= 100; ++i) text += fmt::format("Shelf {} holds {} boxes.\n", i, i * 37 % 101);
  return text + "Where is the key?\n";
}

Settings prompts() {
  return {
      {"cases/.gitattributes", "# An input's line ends are a part of it.\n* -text\n"},
      {"cases/plain.prompt", "Name three rivers.\n"},
      {"cases/empty.prompt", ""},
      {"cases/punctuation.prompt", "?!...;:'\"()[]{}<>--\\/\n"},
      {"cases/unicode.prompt",
       "Translate: \u4F60\u597D\u4E16\u754C, \u0645\u0631\u062D\u0628\u0627, Gr\u00FC\u00DFe, "
       "caf\u00E9 and cafe\u0301, \U0001F469\u200D\U0001F52C \U0001F30D\n"},
      {"cases/control.prompt", "tab\tbell\abackspace\bescape\x1B[0mfeed\freturn\rdelete\x7F.\n"},
      {"cases/long.prompt", long_context()}};
}

const Settings requests = {
    {"cases/turns.json", R"({"messages": [
 {"role": "system", "content": "Answer in one sentence."},
 {"role": "user", "content": "My boat is called Heron."},
 {"role": "assistant", "content": "That is a fine name."},
 {"role": "user", "content": "What is my boat called?"}]}
)"},
    {"cases/completion.json", R"({"prompt": "The first five primes are"}
)"},
    {"cases/json-mode.json",
     R"({"messages": [{"role": "user", "content": "Describe a river as JSON."}],
 "response_format": {"type": "json_object"}}
)"},
    {"cases/tools.json",
     R"({"messages": [{"role": "user", "content": "What is the weather in Oslo?"}],
 "tools": [{"type": "function", "function": {
  "name": "weather", "description": "The weather in a city.",
  "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]}
)"},
    {"cases/embeddings/texts.json", R"({"input": ["A river.", "?!", "\u4F60\u597D"]}
)"}};

constexpr std::string_view engine_keys =
    R"(# model = "model.gguf"        # hashed, and {model} in the command
# tokenizer = "tokenizer.json"
# engine = ["build/*.so"]     # the libraries that are a part of your own build
)";

constexpr std::string_view long_group = R"(
[[suite.group]]
cases = "cases/long.prompt"
tier = "pull-request"
tags = ["long-context"]
)";

constexpr std::string_view server_groups = R"(
[[suite.group]]
cases = ["cases/tools.json", "cases/json-mode.json"]
tier = "pull-request"
tags = ["structured"]

# For a server that has embeddings:
# [[suite.group]]
# cases = "cases/embeddings/*.json"
# tags = ["embeddings"]
)";

/// A file named from the current folder, as the gate file has to name it.
std::string seen_from(const fs::path& folder, const std::string& word) {
  std::error_code too_long;
  if (word.starts_with('/') || !fs::exists(word, too_long)) return word;
  const std::string way = fs::absolute(word).lexically_normal().lexically_relative(folder);
  return word.starts_with("./") && !way.starts_with('.') ? "./" + way : way;
}

std::string list_of(const fs::path& folder, Words words) {
  for (std::size_t i = 0; i < words.size(); ++i) {
    const bool is_on_path = i == 0 && words[0].find('/') == std::string::npos;
    std::string word = is_on_path ? words[i] : seen_from(folder, words[i]);
    if (i == 0 && !is_on_path && word.find('/') == std::string::npos) word.insert(0, "./");
    words[i] = toml_string(word);
  }
  return fmt::format("[{}]", fmt::join(words, ", "));
}

/// Gives the suite's text, and adds the files that it needs.
std::string suite_for(const Starter& starter, const fs::path& folder, Settings& files) {
  if (!starter.target.empty()) {
    if (!starter.url.empty() || !starter.command.empty())
      throw UsageError("a target excludes a URL and a command");
    const std::string file = starter.target.substr(0, starter.target.rfind(':'));
    const std::string target = names_a_file(starter.target)
                                   ? seen_from(folder, file) + starter.target.substr(file.size())
                                   : starter.target;
    return fmt::format(
        "name = \"kernels\"\ntarget = {}\n# op = [\"gemm\", \"rope\"]\n# path = \"bf16\"\n",
        toml_string(target));
  }
  if (starter.url.find_first_of("@?#") != std::string::npos)
    throw UsageError("a URL may hold no password or query; api_key_env names the key's variable");
  Secrets secrets;
  secrets.add_those_of({starter.command});
  for (const std::string& word : starter.command) {
    if (secrets.hidden(word) != word)
      throw UsageError(
          "the command has a secret; give it in a variable, and name that in api_key_env");
  }
  files = prompts();
  if (starter.url.empty() && !mentions({starter.command}, "{port}")) {
    files.push_back({"cases/turns.prompt",
                     "User: My boat is called Heron.\nAssistant: That is a fine name.\n"
                     "User: What is my boat called?\nAssistant:"});
    return fmt::format(
        "name = \"chat\"\ncases = \"cases/*.prompt\"\ncommand = {}\n"
        "# files = [\"{{output}}/*.bin\"]  # layer dumps, in the folder {{output}} of the "
        "command\n{}{}",
        starter.command.empty() ? R"(["./engine", "{input}"])" : list_of(folder, starter.command),
        engine_keys, long_group);
  }
  files.insert(files.end(), requests.begin(), requests.end());
  std::string text = "name = \"chat\"\ncases = [\"cases/*.prompt\", \"cases/*.json\"]\n";
  if (!starter.url.empty()) text += fmt::format("url = {}\n", toml_string(starter.url));
  if (!starter.command.empty())
    text += fmt::format("start = {}\n", list_of(folder, starter.command));
  return fmt::format("{}parameters = {{ max_tokens = 32 }}\n# api_key_env = \"API_KEY\"\n{}{}{}",
                     text, engine_keys, long_group, server_groups);
}

}  // namespace

std::vector<fs::path> init(const Starter& starter) {
  const fs::path place = starter.place;
  const fs::path file = lower_case(place.extension()) == ".toml" ? place : place / "gate.toml";
  const fs::path folder = file.parent_path();
  Settings files;
  const std::string suite =
      suite_for(starter, fs::weakly_canonical(fs::absolute(file)).parent_path(), files);
  files.push_back({file.filename(), "baseline = \"baseline\"\n\n[[suite]]\n" + suite});
  std::vector<fs::path> paths;
  for (const auto& [name, text] : files) {
    paths.push_back((folder / name).lexically_normal());
    if (fs::exists(fs::symlink_status(paths.back())))
      throw UsageError(fmt::format("'{}' exists, so nothing was written", paths.back().string()));
  }
  for (std::size_t i = 0; i < files.size(); ++i) {
    fs::create_directories(fs::absolute(paths[i]).parent_path());
    replace_file(fs::absolute(paths[i]), files[i].value);
  }
  return paths;
}

}  // namespace opdiff::gate
