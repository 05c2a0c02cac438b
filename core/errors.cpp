#include <opdiff/core/errors.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff {

std::string RunStopped::reason() const {
  try {
    std::rethrow_exception(cause);
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::size_t choose(std::string_view what, std::string_view value,
                   const std::vector<std::string_view>& choices) {
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    throw UsageError(
        fmt::format("unknown {} '{}'; choose from: {}", what, value, fmt::join(choices, ", ")));
  }
  return found - choices.begin();
}

}  // namespace opdiff
