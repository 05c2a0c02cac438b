#include <opdiff/tolerance/calibration.h>

#include <algorithm>

namespace opdiff {

Widening Calibration::widening_for(std::string_view family) const {
  Widening widest;
  for (const Widening& each : families) {
    if (each.family == family) return each;
    widest.elements = std::max(widest.elements, each.elements);
    widest.gains = std::max(widest.gains, each.gains);
  }
  return widest;
}

Expectation widened(Expectation own, const Expectation& basis, const Widening& widening) {
  ExpectedRows wider = own.whole();
  wider.allowance = copy_of(wider.allowance);
  auto* allowance = wider.allowance.as<double>();
  const ExpectedRows& of_basis = basis.whole();
  for (Index i = 0, size = wider.allowance.size(); i < size; ++i)
    allowance[i] = std::max(allowance[i], widening.elements * of_basis.allowance.as<double>()[i]);
  for (std::size_t r = 0; r < wider.gains.size(); ++r) {
    for (double RowGain::* part : {&RowGain::narrow_sd, &RowGain::bias, &RowGain::wide})
      wider.gains[r].*part =
          std::max(wider.gains[r].*part, widening.gains * (of_basis.gains[r].*part));
  }
  own.hold(std::move(wider));
  own.spreads.push_back({std::string(calibrated_spread), "the tolerance file", widening.elements});
  return own;
}

}  // namespace opdiff
