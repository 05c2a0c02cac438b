// Small helpers for lists. Internal: they need C++20.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

template <class List, class Item, class Projection = std::identity>
bool contains(const List& list, const Item& item, Projection projection = {}) {
  return std::ranges::find(list, item, projection) != std::ranges::end(list);
}

/// The entry whose `name` is that, or null.
template <class List>
auto* find_named(List& list, std::string_view name) {
  const auto found =
      std::ranges::find_if(list, [&](const auto& entry) { return entry.name == name; });
  return found == std::ranges::end(list) ? nullptr : &*found;
}

/// The pieces of `text` between any of the `separators`, without the empty ones.
inline std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

/// For ASCII.
inline std::string lower_case(std::string text) {
  for (char& letter : text) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return text;
}

}  // namespace opdiff
