#include <opdiff/jobs/gate/text.h>

#include <opdiff/core/lists.h>

#include <fmt/chrono.h>
#include <fmt/format.h>

namespace opdiff::gate {
namespace {

bool continues_a_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// "--eos-token", "--max-tokens" and "--sort-key" name none.
bool names_a_secret(const std::string& name) {
  static const std::vector<std::string> nouns =
      split("secret secrets password passwd credentials authorization bearer", " ");
  static const std::vector<std::string> harmless = split(
      "eos bos eot pad unk sep cls mask stop start end image special per first last "
      "sort cache json input output text prompt label",
      " ");
  const std::vector<std::string> parts = split(lower_case(name), "-_.:");
  if (parts.empty()) return false;
  const std::string& last = parts.back();
  if (contains(nouns, last)) return true;
  // A bare "key" may be a word of a prompt.
  if (last == lower_case(name) && (last == "key" || last == "keys" || last == "token"))
    return false;
  return (last == "key" || last == "keys" || last == "apikey" || last == "token") &&
         (parts.size() == 1 || !contains(harmless, parts[parts.size() - 2]));
}

}  // namespace

std::string normalised(std::string_view bytes) {
  if (!is_text(bytes)) return std::string(bytes);
  std::string text;
  const auto trim = [&] { text.resize(text.find_last_not_of(" \t") + 1); };
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (bytes.substr(i, 2) == "\r\n") continue;
    const bool ends_line = bytes[i] == '\n' || bytes[i] == '\r';
    if (ends_line) trim();
    text += ends_line ? '\n' : bytes[i];
  }
  trim();
  return text;
}

std::string filled(std::string_view text, const Settings& values) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::size_t end = text[i] == '{' ? text.find('}', i) : std::string_view::npos;
    const Setting* value = end == std::string_view::npos
                               ? nullptr
                               : find_named(values, text.substr(i + 1, end - i - 1));
    result += value != nullptr ? std::string_view(value->value) : text.substr(i, 1);
    if (value != nullptr) i = end;
  }
  return result;
}

bool mentions(const Program& program, std::string_view text) {
  const auto holds = [&](const std::string& word) { return word.find(text) != std::string::npos; };
  return std::ranges::any_of(program.words, holds) ||
         std::ranges::any_of(program.variables, holds, &Setting::value);
}

std::string shortened(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  while (most > 0 && continues_a_character(text[most])) --most;
  return std::string(text.substr(0, most)) + "...";
}

std::string last_lines(std::string_view text) {
  constexpr std::size_t most = 12;
  const std::vector<std::string> lines = split(text, "\r\n");
  std::string end;
  for (std::size_t i = lines.size() - std::min(most, lines.size()); i < lines.size(); ++i)
    end += shortened(lines[i], 300) + '\n';
  return end;
}

std::string timestamp() {
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
}

void Secrets::add(const std::string& secret) {
  if (secret.size() < 6) return;
  // As JSON may spell it.
  const std::string quoted = replaced(replaced(secret, "\\", "\\\\"), "\"", "\\\"");
  for (const std::string& form : {secret, quoted, replaced(quoted, "/", "\\/")}) {
    if (!contains(secrets_, form)) secrets_.push_back(form);
  }
  // One may be a part of another.
  std::ranges::sort(secrets_, std::greater(), &std::string::size);
}

void Secrets::add_value(const std::string& name, const std::string& value) {
  // Not the next option, a variable, a placeholder, or a token such as <|im_end|>.
  if (!names_a_secret(name) || value.find_first_of("-${<") == 0 || lower_case(value) == "bearer")
    return;
  add(value);
  for (const std::string& one : split(value, ", ")) add(one);
}

void Secrets::add_those_in(const std::vector<std::string>& words,
                           const std::filesystem::path& folder) {
  std::string name;
  bool takes_more = false;
  for (const std::string& word : words) {
    // A word may be a line for a shell, or a header.
    for (const std::string& piece : split(word, " =\"'")) {
      std::error_code too_long;
      takes_more = takes_more && piece.find_first_of("-{|;&<>") != 0 &&
                   !std::filesystem::exists(folder / piece, too_long);
      if (takes_more || piece.starts_with("sk-")) add(piece);
      add_value(name, piece);
      if (const std::size_t colon = piece.find(':'); colon != std::string::npos)
        add_value(piece.substr(0, colon), piece.substr(colon + 1));
      // vLLM's --api-key takes a list.
      takes_more |= name.starts_with("--api") && names_a_secret(name) && !piece.starts_with('-');
      if (lower_case(piece) != "basic") name = piece;
    }
  }
}

void Secrets::add_those_of(const Program& program) {
  add_those_in(program.words, program.folder);
  for (const auto& [name, value] : program.variables) {
    if (names_a_secret('_' + name)) add(value);
    add_value('_' + name, value);
    add_those_in({value}, program.folder);
  }
}

std::string Secrets::hidden(std::string text) const {
  for (const std::string& secret : secrets_) text = replaced(text, secret, "[secret]");
  return text;
}

}  // namespace opdiff::gate
