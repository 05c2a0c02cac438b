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
  if (found != choices.end()) return found - choices.begin();
  // A catalogue would fill the screen.
  constexpr std::size_t most_shown = 64;
  std::vector<std::string_view> shown = choices;
  if (shown.size() > most_shown) {
    const auto is_other = [&](std::string_view choice) {
      return choice.find(value) == std::string_view::npos;
    };
    if (!std::ranges::all_of(shown, is_other)) std::erase_if(shown, is_other);
    shown.resize(std::min(shown.size(), most_shown / 4));
  }
  const std::size_t left_out = choices.size() - shown.size();
  throw UsageError(fmt::format("unknown {} '{}'; choose from: {}{}", what, value,
                               fmt::join(shown, ", "),
                               left_out > 0 ? fmt::format(", and {} more", left_out) : ""));
}

}  // namespace opdiff
