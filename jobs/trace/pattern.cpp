#include <opdiff/jobs/trace/pattern.h>

#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/measure.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace opdiff::trace {
namespace {

Tensor with_sorted_rows(const Tensor& matrix) {
  std::vector<double> values = read_values(matrix);
  std::ranges::replace_if(values, [](double value) { return std::isnan(value); }, 0);
  for (auto row = values.begin(); row != values.end(); row += matrix.shape[1])
    std::sort(row, row + matrix.shape[1]);
  return make_tensor(DType::fp64, matrix.shape, values);
}

}  // namespace

std::optional<Account> pattern_of(const Tensor& expected, const Tensor& observed, double noise) {
  constexpr Index longest_shift = 4;
  const Index rows = expected.shape[0];
  const Index width = expected.shape[1];
  const Distance whole = measure(expected, observed, width);
  if (whole.non_finite > 0)
    return Account{Kind::non_finite, "has values that are not finite, unlike the reference"};
  std::vector<double> values = read_values(observed);
  if (std::ranges::count(values, 0) == std::ssize(values))
    return Account{Kind::unwritten, "is all zeros"};
  const auto left_by = [&](const Tensor& one, const Tensor& another) {
    return measure(one, another, width).typical;
  };
  const double little = std::min(whole.typical / 4, 4 * noise);

  const double factor = 1 + whole.gain;
  for (double& value : values) value /= factor;
  if (std::abs(factor) > 0x1p-10 &&
      left_by(expected, make_tensor(DType::fp64, expected.shape, values)) <
          std::min(whole.typical * 0.7, 4 * noise)) {
    return Account{factor < 0 ? Kind::direction : Kind::scale,
                   fmt::format("is {:.6g} times what it should be", factor)};
  }
  std::vector<double> lifted = read_values(expected);
  values = read_values(observed);
  const double lift = std::transform_reduce(values.begin(), values.end(), lifted.begin(), 0.0,
                                            std::plus(), std::minus()) /
                      std::ssize(values);
  for (double& value : lifted) value += lift;
  if (left_by(make_tensor(DType::fp64, expected.shape, lifted), observed) < std::min(little, noise))
    return Account{Kind::formula, fmt::format("has {:.3g} added to every element", lift)};
  for (Index shift = 1; shift <= std::min(longest_shift, rows - 1); ++shift) {
    for (const Index ahead : {shift, Index{0}}) {
      if (left_by(expected.slice(0, ahead, rows - shift),
                  observed.slice(0, shift - ahead, rows - shift)) >= little)
        continue;
      return Account{Kind::offset, fmt::format("holds at each position what belongs {} {}", shift,
                                               ahead > 0 ? "later" : "earlier")};
    }
  }
  // Sorted values of one distribution are close anyway, so this must be closer than chance.
  const double chance = 0.25 / std::sqrt(static_cast<double>(width));
  if (whole.typical > 0.25 &&
      left_by(with_sorted_rows(expected), with_sorted_rows(observed)) < std::min(noise, chance))
    return Account{Kind::layout, "has the right values in other channels"};
  return {};
}

}  // namespace opdiff::trace
