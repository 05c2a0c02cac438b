#pragma once

#include <cstddef>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

/// Misuse or broken input. A kernel that fails is a `Finding`, never an exception.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Carries an error out through a kernel's call, where any other exception would count as the
/// kernel's crash: misuse that shows only there, or an interrupt. The run ends by throwing `cause`.
struct RunStopped {
  template <class Error>
  explicit RunStopped(const Error& error) : cause(std::make_exception_ptr(error)) {}

  [[nodiscard]] std::string reason() const;

  std::exception_ptr cause;
};

/// The position of `value` among `choices`. Throws a `UsageError` that shows the value and the
/// choices; `what` is the kind of name, such as "path".
std::size_t choose(std::string_view what, std::string_view value,
                   const std::vector<std::string_view>& choices);

/// The entry whose `name` is `value`, with the error of `choose`.
template <class Entries>
const auto& choose_named(std::string_view what, std::string_view value, const Entries& entries) {
  for (const auto& entry : entries) {
    if (entry.name == value) return entry;
  }
  std::vector<std::string_view> names;
  names.reserve(entries.size());
  for (const auto& entry : entries) names.emplace_back(entry.name);
  return entries[choose(what, value, names)];
}

}  // namespace opdiff
