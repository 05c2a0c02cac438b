#include <opdiff/core/finding.h>

#include <fmt/format.h>

#include <array>

namespace opdiff {

std::string_view name_of(Kind kind) {
  constexpr std::array names = {
      "pairing",       "direction",      "offset",         "mask",     "scale",      "layout",
      "tail",          "formula",        "precision",      "rounding", "non-finite", "unwritten",
      "out-of-bounds", "input-modified", "nondeterminism", "crash",    "unexplained"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace opdiff
