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
  const Index size = own.allowance.size();
  const Tensor allowance = Tensor::empty(DType::fp64, own.allowance.shape);
  for (Index i = 0; i < size; ++i) {
    allowance.as<double>()[i] = std::max(own.allowance.as<double>()[i],
                                         widening.elements * basis.allowance.as<double>()[i]);
  }
  own.allowance = allowance;
  for (std::size_t r = 0; r < own.rows.size(); ++r) {
    for (double RowGain::* part : {&RowGain::narrow_sd, &RowGain::bias, &RowGain::wide})
      own.rows[r].*part = std::max(own.rows[r].*part, widening.gains * (basis.rows[r].*part));
  }
  own.spreads.push_back({std::string(calibrated_spread), "the tolerance file", widening.elements});
  return own;
}

}  // namespace opdiff
