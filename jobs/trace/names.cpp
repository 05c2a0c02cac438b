#include <opdiff/jobs/trace/names.h>

#include <opdiff/core/lists.h>

#include <array>
#include <charconv>

namespace opdiff::trace {
namespace {

constexpr std::string_view digits = "0123456789";

std::string_view leading_digits(std::string_view text) {
  return text.substr(0, text.find_first_not_of(digits));
}

std::string last_word(std::string_view name) {
  return lower_case(std::string(name.substr(name.find_last_of("./") + 1)));
}

}  // namespace

bool naturally_before(std::string_view one, std::string_view another) {
  while (!one.empty() && !another.empty()) {
    std::array runs = {leading_digits(one), leading_digits(another)};
    if (runs[0].empty() || runs[1].empty()) runs = {one.substr(0, 1), another.substr(0, 1)};
    one.remove_prefix(runs[0].size());
    another.remove_prefix(runs[1].size());
    for (std::string_view& run : runs) {
      while (run.size() > 1 && run[0] == '0') run.remove_prefix(1);
    }
    if (runs[0] != runs[1])
      return std::pair(runs[0].size(), runs[0]) < std::pair(runs[1].size(), runs[1]);
  }
  return one.size() < another.size();
}

std::string kind_of(std::string_view name) {
  std::string kind(name);
  std::erase_if(kind, [](char letter) { return contains(digits, letter); });
  return kind;
}

std::optional<Index> layer_of(std::string_view name) {
  name = name.substr(0, name.find_first_of(":#"));
  name.remove_prefix(std::min(name.find_first_of(digits), name.size()));
  Index number = 0;
  if (std::from_chars(name.begin(), name.end(), number).ec != std::errc()) return {};
  return number;
}

bool names_tokens(std::string_view name) {
  return contains(std::array{"tokens", "input_ids", "token_ids", "inp_tokens", "ids"},
                  last_word(name.substr(0, name.find('#'))));
}

bool names_logits(std::string_view name) {
  const std::string word = last_word(name);
  return (word.ends_with("logits") && end_of(name) == 2 && !word.starts_with("router")) ||
         word == "lm_head" || word == "result_output";
}

int end_of(std::string_view name) {
  if (layer_of(name)) return 0;
  const std::string lower = lower_case(std::string(name));
  const auto has = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(
        words, [&](const char* word) { return lower.find(word) != std::string::npos; });
  };
  if (has({"logits", "lm_head", "unembed", "embed_out", "classifier"}) || lower == "cls") return 2;
  if (has({"emb", "wte", "wpe", "input"})) return -1;
  if (has({"output", "head"}) && !has({"norm"})) return 2;
  return has({"final", "last", "ln_f", "norm", "_out"}) ? 1 : 0;
}

std::optional<Settings> match(std::string_view pattern, std::string_view name) {
  const std::size_t start = pattern.find_first_of("{*");
  if (start == std::string_view::npos)
    return pattern == name ? std::optional(Settings()) : std::nullopt;
  if (!name.starts_with(pattern.substr(0, start))) return {};
  name.remove_prefix(start);
  pattern.remove_prefix(start);
  const bool is_any = pattern[0] == '*';
  const std::string_view hole = pattern.substr(0, is_any ? 1 : pattern.find('}') + 1);
  const std::size_t longest = is_any ? name.size() : leading_digits(name).size();
  for (std::size_t size = is_any ? 0 : std::max<std::size_t>(longest, 1); size <= longest; ++size) {
    std::optional<Settings> rest = match(pattern.substr(hole.size()), name.substr(size));
    if (!rest) continue;
    rest->insert(rest->begin(), {std::string(hole), std::string(name.substr(0, size))});
    return rest;
  }
  return {};
}

std::string fill(std::string pattern, const Settings& values) {
  for (const auto& [hole, value] : values) {
    for (std::size_t at = pattern.find(hole); at != std::string::npos;
         at = pattern.find(hole, at + value.size()))
      pattern.replace(at, hole.size(), value);
  }
  return pattern;
}

}  // namespace opdiff::trace
