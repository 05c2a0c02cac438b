// Text as the gate hashes it, shows it, and keeps secrets out of it. Internal.
#pragma once

#include <opdiff/core/child.h>
#include <opdiff/core/text.h>

namespace opdiff::gate {

constexpr std::size_t largest_input = 1 << 24;

inline bool is_blank(std::string_view text) {
  return text.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

/// Every line end becomes LF, and the spaces and tabs before one, or at the very end, go. Bytes
/// that are not text stay as they are. Any change here needs a new version.
std::string normalised(std::string_view bytes);
constexpr int normalisation_version = 1;

/// Replaces each "{name}" that `values` has. What is put in is not read again.
std::string filled(std::string_view text, const Settings& values);
/// Whether a word or a variable holds that text.
bool mentions(const Program& program, std::string_view text);

/// At most about that many bytes, cut between characters.
std::string shortened(std::string_view text, std::size_t most);
/// The end of a log.
std::string last_lines(std::string_view text);

/// The time now in UTC, such as "2026-01-31T12:00:00Z".
std::string timestamp();

class Secrets {
 public:
  /// One of under 6 characters is a placeholder, such as vLLM's EMPTY, and is not hidden.
  void add(const std::string& secret);
  /// The values of options and variables with names such as --api-key and HF_TOKEN.
  void add_those_of(const Program& program);

  [[nodiscard]] std::string hidden(std::string text) const;

 private:
  void add_value(const std::string& name, const std::string& value);
  void add_those_in(const std::vector<std::string>& words, const std::filesystem::path& folder);

  std::vector<std::string> secrets_;
};

}  // namespace opdiff::gate
