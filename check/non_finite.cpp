#include <opdiff/check/non_finite.h>

#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace opdiff {
namespace {

/// Whether a few scattered elements are all finite, and not all 0. It spares a pass over the rest.
bool looks_ordinary(const Tensor& tensor) {
  constexpr Index samples = 32;
  bool has_value = false;
  for (Index sample = 0; sample < std::min(samples, tensor.size()); ++sample) {
    // Steps of the golden ratio fall in with no stride.
    const double share = std::fmod(static_cast<double>(sample) * std::numbers::phi, 1);
    Index rest = tensor.size() <= samples ? sample : static_cast<Index>(share * tensor.size());
    Index offset = 0;
    for (std::size_t axis = tensor.rank(); axis-- > 0; rest /= tensor.shape[axis])
      offset += rest % tensor.shape[axis] * tensor.strides[axis];
    double value = 0;
    decode(tensor.dtype, tensor.data + (offset * static_cast<Index>(size_of(tensor.dtype))), &value,
           1);
    if (!std::isfinite(value)) return false;
    has_value |= value != 0;
  }
  return has_value;
}

struct Census {
  Index nans = 0;
  Index above = 0;  ///< +infinity
  Index below = 0;
  Index zeros = 0;
};

void count(const Tensor& tensor, Census& census) {
  constexpr Index piece = 1 << 16;
  if (tensor.size() > piece) {
    const std::size_t longest = std::ranges::max_element(tensor.shape) - tensor.shape.begin();
    const Index half = tensor.shape[longest] / 2;
    count(tensor.slice(longest, 0, half), census);
    count(tensor.slice(longest, half, tensor.shape[longest] - half), census);
    return;
  }
  for (const double value : read_values(tensor)) {
    census.nans += static_cast<Index>(std::isnan(value));
    census.above += static_cast<Index>(value == INFINITY);
    census.below += static_cast<Index>(value == -INFINITY);
    census.zeros += static_cast<Index>(value == 0);
  }
}

std::string_view lack_of(const Tensor& output) {
  if (is_integer(output.dtype) || output.size() == 0 || looks_ordinary(output)) return "";
  Census census;
  count(output, census);
  const auto [nans, above, below, zeros] = census;
  const Index finite = output.size() - nans - above - below;
  if (finite == 0) return "has no finite element";
  // Overflows come with both signs. A mask has -infinity alone, and is an answer.
  if (2 * (nans + above + std::min(above, below)) > output.size())
    return "is mostly NaN or infinite";
  return finite == zeros && nans + above > 0 ? "has no finite element but 0" : "";
}

}  // namespace

void mistrust_non_finite(const Tensors& outputs, CaseResult& result) {
  if (result.status == Status::failed || result.status == Status::unsupported) return;
  for (const auto& [name, output] : outputs) {
    const std::string_view lack = lack_of(output);
    if (lack.empty()) continue;
    result.status = Status::mistrusted;
    result.reason = fmt::format("the right {} {}, which shows too little", name, lack);
    return;
  }
}

}  // namespace opdiff
