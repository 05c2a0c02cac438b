#include <opdiff/jobs/quality/allowance.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/quality/cells.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff::quality {

Allowance parse_allowance(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  std::string amount = lower_case(text.substr(equals + 1));
  const bool is_points = amount.ends_with("pp");
  const std::optional<Number> number =
      number_in(amount.substr(0, amount.size() - (is_points ? 2 : 0)));
  if (!number || number->value < 0 || (is_points && number->is_percent) ||
      (number->mark == ',' && number->may_group)) {
    throw UsageError(fmt::format(
        "--allow takes an amount such as 0.5pp, 1% (of the score before) or 0.005, not '{}'",
        text));
  }
  using enum Allowance::Unit;
  const auto unit = number->is_percent ? share : own;
  return {equals == std::string::npos ? "" : text.substr(0, equals), number->value,
          is_points ? points : unit};
}

const Allowance* allowance_for(const std::string& name, const std::vector<Allowance>& allowances) {
  const Allowance* found = nullptr;
  for (const Allowance& each : allowances) {
    const bool yields = each.pattern.empty() && found != nullptr && !found->pattern.empty();
    if (!yields && selects(each.pattern, name)) found = &each;
  }
  return found;
}

double amount_for(const Allowance& allowance, const Comparison& comparison) {
  if (allowance.unit == Allowance::Unit::share)
    return allowance.amount * std::abs(sample_of(comparison.before).mean);
  const auto is_fraction = [](double value) { return std::abs(value) <= 1; };
  const bool are_fractions = std::ranges::all_of(comparison.before, is_fraction);
  if (allowance.unit == Allowance::Unit::points)
    return allowance.amount / (are_fractions ? 100 : 1);
  // Half a point, taken as a half, would let nearly anything pass.
  if (are_fractions && allowance.amount > 0.1) {
    throw UsageError(fmt::format(
        "'{}' is a fraction, so an allowance of {:g} is {:g} points; write {:g}pp or {:g}pp",
        comparison.name, allowance.amount, 100 * allowance.amount, allowance.amount,
        100 * allowance.amount));
  }
  return allowance.amount;
}

}  // namespace opdiff::quality
