#include <opdiff/check/locate.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace opdiff {
namespace {

/// `counts` has the number of wrong elements at each index of the axis.
std::string describe_axis(const std::string& axis, const std::vector<Index>& counts, Index total) {
  const Index size = std::ssize(counts);
  std::vector<Index> hit;
  for (Index i = 0; i < size; ++i) {
    if (counts[i] > 0) hit.push_back(i);
  }
  // Scattered errors would fall within so few indices less than once in a hundred.
  const auto beyond_chance = [&](Index indices) {
    return std::pow(static_cast<double>(indices) / static_cast<double>(size), total - 1) < 0.01;
  };
  const Index first = hit.front();
  const Index last = hit.back();

  if (2 * (last - first + 1) <= size && beyond_chance(last - first + 1)) {
    std::string text = first == last ? fmt::format("all at {} {}", axis, first)
                                     : fmt::format("all at {} {}..{}", axis, first, last);
    const Index tile = first & -first;
    if (last == size - 1 && tile >= 8 && size - first < tile) text += " (the last, partial tile)";
    return text;
  }
  for (Index tile = 256; tile >= 2; tile /= 2) {
    const Index place = first % tile;
    const bool shared = std::ranges::all_of(hit, [&](Index i) { return i % tile == place; });
    if (hit.size() < 3 || !shared || !beyond_chance(ceil_div(size, tile))) continue;
    const bool edge = tile >= 8 && (place == 0 || place == tile - 1);
    return fmt::format("all at {} % {} = {}{}", axis, tile, place, edge ? " (a tile edge)" : "");
  }
  const auto most = std::ranges::max_element(counts);
  if (size >= 4 && *most >= 8 && 3 * *most >= 2 * total) {
    return fmt::format("{}% at {} {}", 100 * *most / total, axis, most - counts.begin());
  }
  return "";
}

}  // namespace

std::string locate(const TensorSpec& tensor, const std::vector<Index>& elements) {
  const Index total = std::ssize(elements);
  const Index size = element_count(tensor.shape);
  std::vector<std::string> parts = {fmt::format("{} of {} elements", total, size)};
  if (total < 2 || total == size) return parts[0];

  const Shape strides = contiguous_strides(tensor.shape);
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    std::vector<Index> counts(tensor.shape[axis]);
    for (const Index element : elements) ++counts[element / strides[axis] % tensor.shape[axis]];
    std::string part = describe_axis(tensor.axes[axis], counts, total);
    if (!part.empty()) parts.push_back(std::move(part));
  }
  if (parts.size() == 1) parts.emplace_back("with no cluster on any axis");
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace opdiff
