#include <opdiff/check/describe.h>

#include <opdiff/check/locate.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

constexpr std::size_t shown_elements = 5;

std::string explain(const Statistic& statistic) {
  if (statistic.name == "mean gain") {
    return fmt::format("results are {:.2g}% too {} on average (limit {:.2g}%)",
                       100 * std::abs(statistic.value), statistic.value > 0 ? "large" : "small",
                       100 * statistic.limit);
  }
  if (std::isinf(statistic.share())) return "a result that must be exact is not";
  const std::string_view what =
      statistic.name == "row gain" ? "whole rows'" : std::string_view(statistic.name);
  return fmt::format("{} error is {:.3g} times its limit", what, statistic.share());
}

}  // namespace

Finding describe(Kind kind, std::string message, const TensorSpec& tensor,
                 const std::vector<Index>& elements, const Tensor& observed,
                 const Tensor& expected) {
  Finding finding{kind, std::move(message), tensor.name, tensor.axes};
  for (std::size_t i = 0; i < std::min(elements.size(), shown_elements); ++i) {
    WrongElement element{unflatten(elements[i], tensor.shape)};
    element.observed = value_at(observed, element.index);
    element.expected = value_at(expected, element.index);
    element.absolute_error = std::abs(element.observed - element.expected);
    element.relative_error = element.absolute_error / std::abs(element.expected);
    finding.worst.push_back(std::move(element));
  }
  if (!elements.empty()) finding.cluster = locate(tensor, elements);
  return finding;
}

Finding describe_non_finite(const TensorSpec& output, const std::vector<Index>& elements,
                            const Tensor& observed, const Tensor& expected) {
  Finding finding = describe(Kind::non_finite, "", output, elements, observed, expected);
  const WrongElement& first = finding.worst.front();
  if (std::isfinite(first.observed)) finding.kind = Kind::unexplained;
  finding.message = fmt::format("{} holds {} where the reference has {:.6g}", output.name,
                                std::isnan(first.observed) ? "NaN" : fmt::to_string(first.observed),
                                first.expected);
  return finding;
}

Finding describe_numeric_failure(const TensorSpec& output, const Tensor& observed,
                                 const Expectation& expectation, const Measurement& measurement) {
  const std::vector<double> values = read_values(observed);
  const std::vector<double> ratios = excess_ratios(expectation, observed);
  const auto* reference = expectation.whole().reference.as<const double>();
  const auto elements_where = [&](const auto& is_wrong) {
    std::vector<Index> elements;
    for (Index i = 0; i < std::ssize(ratios); ++i) {
      if (is_wrong(i)) elements.push_back(i);
    }
    return elements;
  };

  std::vector<Index> wrong = elements_where(
      [&](Index i) { return std::isinf(ratios[i]) && !std::isfinite(values[i] - reference[i]); });
  if (!wrong.empty())
    return describe_non_finite(output, wrong, observed, expectation.whole().reference);

  // Those past the peak limit show a cluster most sharply. A gain alone may leave none.
  for (const double threshold : {margins::peak, margins::rms, 0.0}) {
    if (wrong.empty()) wrong = elements_where([&](Index i) { return ratios[i] > threshold; });
  }
  const auto shown = wrong.begin() + static_cast<Index>(std::min(wrong.size(), shown_elements));
  std::ranges::partial_sort(wrong, shown, [&](Index a, Index b) {
    return std::pair(-ratios[a], a) < std::pair(-ratios[b], b);
  });

  std::vector<std::string> failures;
  for (const Statistic& statistic : measurement.statistics) {
    if (statistic.share() <= 1) continue;
    std::string text = explain(statistic);
    if (failures.empty() || failures.back() != text) failures.push_back(std::move(text));
  }
  return describe(Kind::unexplained,
                  fmt::format("{} errs more than sound kernels on this path: {}", output.name,
                              fmt::join(failures, "; ")),
                  output, wrong, observed, expectation.whole().reference);
}

}  // namespace opdiff
