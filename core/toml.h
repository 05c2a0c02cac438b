// What the readers of TOML files share. Internal: whoever includes it links toml++.
#pragma once

#include <opdiff/core/errors.h>
#include <opdiff/core/limits.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/text.h>

#include <fmt/format.h>
#include <toml++/toml.h>

#include <functional>
#include <optional>
#include <set>
#include <sstream>

namespace opdiff {

/// Reads one file, and gives each error its name and line.
class TomlReader {
 public:
  using Visit = std::function<void(const std::string& key, const toml::node&)>;

  /// Calls `read` with the whole file. Gives its text, in UTF-8.
  std::string parse(const std::string& file, std::string text,
                    const std::function<void(const toml::table&)>& read) {
    try {
      text = from_utf16(std::move(text));
      if (!contains(text, '\n')) text = replaced(text, "\r", "\n");
      if (!is_text(text)) throw UsageError("it is not text in UTF-8; save it as that");
    } catch (const UsageError& fault) {
      throw UsageError(fmt::format("'{}': {}", file, fault.what()));
    }
    std::string cause;
    try {
      require_toml_limits(text);
      read(toml::parse(text));
      return text;
    } catch (const toml::parse_error& fault) {
      line = fault.source().begin.line;
      cause = fmt::format("{}{}", fault.description(), advice_on(text));
    } catch (const std::runtime_error& fault) {
      cause = fault.what();
    }
    throw UsageError(fmt::format("'{}', line {}: {}", file, line, cause));
  }

  /// Each entry, with its key in lower case.
  void each(const toml::table& table, const Visit& visit) {
    std::set<std::string> seen;
    for (const auto& [key, node] : table) {
      point_at(node);
      const auto [name, is_new] = seen.insert(lower_case(std::string(key.str())));
      if (!is_new) throw UsageError(fmt::format("{} is given twice", *name));
      visit(*name, node);
    }
  }

  void point_at(const toml::node& node) { line = std::max(node.source().begin.line, 1U); }

  std::uint32_t line = 1;  ///< of what is being read

 private:
  /// toml++ says what it expected, and not what the usual slip is.
  [[nodiscard]] std::string_view advice_on(const std::string& text) const {
    std::istringstream lines(text);
    std::string own;
    for (std::uint32_t number = 0; number < line && std::getline(lines, own);) ++number;
    if (own.find("\u201c") != std::string::npos || own.find("\u2018") != std::string::npos)
      return " (quotes must be straight ones)";
    if (own.find("\u00a0") != std::string::npos) return " (the line has a no-break space)";
    if (contains(own, '='))
      return " (a word goes in quotes, true and false in lower case, and decimals after a point)";
    return own.find_first_of("[]\"") == std::string::npos
               ? " (an entry is KEY = VALUE, and a title or a remark needs # before it)"
               : "";
  }
};

/// Of a string, a number or a flag.
inline std::optional<std::string> scalar_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return fmt::to_string(whole->get());
  if (const auto* number = node.as_floating_point()) return fmt::to_string(number->get());
  if (const auto* flag = node.as_boolean()) return fmt::to_string(flag->get());
  return {};
}

/// With its quotes.
inline std::string quoted_for_toml(std::string_view text) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value<std::string>(std::string(text)),
                                 toml::format_flags::allow_unicode_strings);
  return stream.str();
}

}  // namespace opdiff
