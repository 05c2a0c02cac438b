#include <opdiff/jobs/signoff/slips.h>

#include <opdiff/core/values.h>
#include <opdiff/jobs/signoff/accuracy.h>
#include <opdiff/tolerance/compare.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

/// Of Gaussian errors, the largest is under 4 times the one that a tenth of them exceed.
constexpr double most_peak_over_common = 64;
/// Truncation's bias is under 4 times its noise.
constexpr double most_bias_over_noise = 8;
/// Fewer rows can share a rounded factor by chance.
constexpr Index least_rows = 8;
constexpr Index least_elements = 64;
constexpr double most_between_families = 32;

std::string outlier_in(const Expectation& expectation, const Tensor& output) {
  std::vector<double> ratios = read_values(output);
  for (std::size_t i = 0; i < ratios.size(); ++i)
    ratios[i] = std::abs(ratios[i] - expectation.whole().reference.as<double>()[i]) /
                expectation.whole().allowance.as<double>()[i];
  std::erase_if(ratios, [](double ratio) { return !std::isfinite(ratio); });
  if (std::ssize(ratios) < least_elements) return "";
  const auto common = ratios.begin() + (std::ssize(ratios) * 9 / 10);
  std::ranges::nth_element(ratios, common);
  const double times =
      std::ranges::max(excess_ratios(expectation, output)) / std::max(*common, 1.0);
  if (times <= most_peak_over_common) return "";
  return fmt::format("an element of {} errs {:.3g} times as much as nine in ten do",
                     expectation.name, times);
}

std::string factor_in(const Expectation& expectation, const Tensor& output) {
  const Tensor& reference = expectation.whole().reference;
  const Squares error = squares_between(output, reference, reference);
  if (expectation.row_count() < least_rows || error.count < least_elements) return "";
  const std::vector<double> values = read_values(output);
  double along = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double exact = reference.as<double>()[i];
    if (std::isfinite(exact)) along += (values[i] - exact) * exact;
  }
  const double bias = along * along / error.norm;
  const double final_rounding =
      squares_between(converted(reference, expectation.dtype), reference, reference).difference;
  const double noise = std::max(error.difference - bias - final_rounding,
                                4 * final_rounding / std::sqrt(static_cast<double>(error.count)));
  if (!(bias > most_bias_over_noise * most_bias_over_noise * noise)) return "";
  return fmt::format("{} is {:.6g} times the right result, with little other error",
                     expectation.name, 1 + (along / error.norm));
}

}  // namespace

std::string slip_in(const JudgedCall& call) {
  if (call.result.status != Status::failed || call.c.inputs != name_of(Family::normal)) return "";
  for (const Expectation& expectation : call.expectations) {
    const Tensor& output = call.outputs[expectation.name];
    if (passes(measure(expectation, output))) continue;
    for (const auto find : {outlier_in, factor_in}) {
      if (const std::string slip = find(expectation, output); !slip.empty())
        return fmt::format("{}, in {}", slip, call.result.text);
    }
  }
  return "";
}

std::string slip_in(const Calibration& calibration) {
  const Widening& first = calibration.families[0];
  const double usual =
      std::max({first.elements, first.gains, calibration.basis == calibration.path ? 1 : 0x1p-8});
  for (const Widening& each : calibration.families) {
    const bool adds_up = each.family == name_of(Family::same_sign) ||
                         each.family == name_of(Family::large_mean) ||
                         each.family == name_of(Family::gram);
    const double times = std::max(each.elements, each.gains) / usual;
    if (!adds_up && times > most_between_families)
      return fmt::format("{} inputs need {:.3g} times as wide a tolerance as {} ones", each.family,
                         times, first.family);
  }
  return "";
}

}  // namespace opdiff
