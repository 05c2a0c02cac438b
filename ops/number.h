#pragma once

#include <string_view>

namespace opdiff {

/// Throws `UsageError`, with the name and the range, for anything else than a number within it.
double parse_real(std::string_view name, std::string_view text, double least, double most);

}  // namespace opdiff
