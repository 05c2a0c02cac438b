#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace opdiff {
namespace {

/// One wrong output, with the elements that are plainly wrong.
struct Wrong {
  const Errors& errors;
  std::vector<Index> elements;

  [[nodiscard]] Index index(Index element, std::size_t axis) const {
    return unflatten(element, errors.spec.shape)[axis];
  }
  [[nodiscard]] bool is_near(double observed, double expected) const {
    const double epsilon = is_integer(errors.spec.dtype)
                               ? 0
                               : std::max(format_of(errors.spec.dtype).epsilon(), 0x1p-10);
    return std::abs(observed - expected) <= 4 * epsilon * std::max(std::abs(expected), typical);
  }

  double typical = 0;  ///< a small share of the results' size
};

std::vector<Wrong> plainly_wrong(const Inquiry& inquiry) {
  std::vector<Wrong> all;
  for (const Errors& errors : inquiry.errors) {
    Wrong wrong{errors, errors.above(margins::peak)};
    for (const Index i : wrong.elements)
      wrong.typical +=
          std::abs(errors.expected[i]) / 4 / static_cast<double>(wrong.elements.size());
    if (!wrong.elements.empty() && errors.spec.name == inquiry.errors.back().spec.name)
      all.push_back(std::move(wrong));
  }
  return all;
}

/// The axis of that name in one output; -1 if it has none.
Index axis_of(const Wrong& wrong, const std::string& name) {
  const std::vector<std::string>& axes = wrong.errors.spec.axes;
  const auto found = std::ranges::find(axes, name);
  return found == axes.end() ? -1 : found - axes.begin();
}

bool is_shifted(const Wrong& wrong, Index axis, Index shift) {
  const Shape& shape = wrong.errors.spec.shape;
  const Index stride = contiguous_strides(shape)[axis];
  Index matches = 0;
  for (const Index i : wrong.elements) {
    const Index source = wrong.index(i, axis) + shift;
    if (source < 0 || source >= shape[axis]) continue;
    if (!wrong.is_near(wrong.errors.observed[i], wrong.errors.expected[i + (shift * stride)]))
      return false;
    ++matches;
  }
  return 2 * matches >= std::ssize(wrong.elements);
}

bool is_permuted(const Wrong& wrong) {
  std::vector<double> observed;
  std::vector<double> expected;
  for (const Index i : wrong.elements) {
    if (!std::isfinite(wrong.errors.observed[i])) return false;
    observed.push_back(wrong.errors.observed[i]);
    expected.push_back(wrong.errors.expected[i]);
  }
  std::ranges::sort(observed);
  std::ranges::sort(expected);
  return std::ranges::equal(observed, expected,
                            [&](double a, double b) { return wrong.is_near(a, b); });
}

/// The smallest tile whose last, partial one holds every wrong element of every output; 0 if none.
Index partial_tile(const std::vector<Wrong>& all, const std::string& name) {
  for (Index tile = 2; tile <= 256; tile *= 2) {
    double chance = 1;
    const auto lies_in_it = [&](const Wrong& wrong) {
      const Index axis = axis_of(wrong, name);
      if (axis < 0) return false;
      const Index size = wrong.errors.spec.shape[axis];
      chance *= std::pow(static_cast<double>(size % tile) / static_cast<double>(size),
                         wrong.elements.size());
      return std::ranges::all_of(
          wrong.elements, [&](Index i) { return wrong.index(i, axis) >= size / tile * tile; });
    };
    if (std::ranges::all_of(all, lies_in_it) && chance < 1e-4) return tile;
  }
  return 0;
}

}  // namespace

std::optional<Diagnosis> by_raggedness(const Definition& definition,
                                       const std::vector<CaseResult>& results) {
  for (const FieldDescription& field : definition.fields) {
    if (field.role != Field::Role::size) continue;
    std::set<Index> failing;
    std::set<Index> all;
    for (const CaseResult& result : results) {
      const Index size = definition.arguments(parse_case(result.text).settings).size(field.name);
      all.insert(size);
      if (result.status == Status::failed) failing.insert(size);
    }
    for (Index tile = 2; tile <= 128; tile *= 2) {
      const auto is_whole = [&](Index size) { return size % tile == 0; };
      const auto whole = static_cast<double>(std::ranges::count_if(all, is_whole));
      const double chance = std::pow(1 - (whole / static_cast<double>(all.size())), failing.size());
      if (std::ranges::any_of(failing, is_whole) || chance > 0.1 || 2 * failing.size() < all.size())
        continue;
      return Diagnosis{Kind::tail, fmt::format("mishandles a partial tile: it fails at most values "
                                               "of {0}, and at no multiple of {1}",
                                               field.name, tile)};
    }
  }
  return {};
}

std::optional<Diagnosis> by_pattern(const Inquiry& inquiry) {
  const std::vector<Wrong> all = plainly_wrong(inquiry);
  Index count = 0;
  Index gross = 0;
  for (const Wrong& wrong : all) {
    count += std::ssize(wrong.elements);
    gross += std::ranges::count_if(wrong.elements, [&](Index i) {
      return !wrong.is_near(wrong.errors.observed[i], wrong.errors.expected[i]);
    });
  }
  if (2 * all.size() <= inquiry.errors.size() || count < 8) return {};
  const TensorSpec& spec = all.back().errors.spec;
  // A value that is near its own is near its neighbour's by no accident.
  const bool may_be_moved = 2 * gross > count;
  for (const std::string& axis : spec.axes) {
    for (const Index shift : {-1, 1}) {
      if (may_be_moved && std::ranges::all_of(all, [&](const Wrong& wrong) {
            return axis_of(wrong, axis) >= 0 && is_shifted(wrong, axis_of(wrong, axis), shift);
          })) {
        return Diagnosis{Kind::offset,
                         fmt::format("each wrong element of {} holds the result for the {} {}",
                                     spec.name, shift < 0 ? "previous" : "next", axis)};
      }
    }
  }
  if (may_be_moved && std::ranges::all_of(all, is_permuted))
    return Diagnosis{Kind::layout,
                     fmt::format("{} holds the right values in the wrong places", spec.name)};
  for (const std::string& axis : spec.axes) {
    if (const Index tile = partial_tile(all, axis); tile > 0) {
      return Diagnosis{
          Kind::tail,
          fmt::format("{} is wrong only in the last, partial tile of {} along its axis {}",
                      spec.name, tile, axis)};
    }
  }
  return {};
}

}  // namespace opdiff
