#include <opdiff/reference/quantize.h>

#include <opdiff/core/portable.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {

Quantisation::Quantisation(const Quantize& quantize, const Tensors& inputs)
    : quantize_(quantize), x_(read_values(inputs["x"])), maxima_(element_count(quantize.grid())) {
  if (!std::ranges::all_of(x_, [](double value) { return std::isfinite(value); }))
    throw UsageError("quantize is defined for finite values, and x holds others");
  const auto given = [&](const char* name) {
    const double value = read_values(inputs[name])[0];
    if (value > 0 && std::isfinite(value)) return value;
    throw UsageError(fmt::format("{} must be above 0, not {}", name, value));
  };
  if (quantize.scaling == Scaling::nvfp4) global_scale_ = given("global_scale");
  if (quantize.static_scale) static_scale_ = given("scale");
  for_each_run([&](Index first, Index count, Index block) {
    for (Index i = first; i < first + count; ++i)
      maxima_[block] = std::max(maxima_[block], std::abs(x_[i]));
  });
}

void Quantisation::for_each_run(const std::function<void(Index, Index, Index)>& visit) const {
  const Shape block = quantize_.block();
  const Index across = quantize_.grid()[1];
  for (Index row = 0; row < quantize_.rows; ++row) {
    for (Index j = 0; j < across; ++j) {
      visit((row * quantize_.n) + (j * block[1]), std::min(block[1], quantize_.n - (j * block[1])),
            (row / block[0] * across) + j);
    }
  }
}

double Quantisation::scale_for(double maximum, Quantize::ScaleRounding rounding) const {
  using enum Quantize::ScaleRounding;
  if (quantize_.static_scale) return static_scale_;
  maximum = std::max(maximum, quantize_.amax_floor);
  const double largest = quantize_.largest_code();
  const double exact = maximum / largest / global_scale_;
  if (!quantize_.scales_are_powers())
    return round_value(
        {scale_dtype_of(quantize_.scaling), Rounding::nearest_even, Overflow::saturate}, exact);
  constexpr double least = 0x1p-127;
  if (maximum == 0) return least;
  double scale = power_of_two_below(exact);
  if (rounding == up && scale < exact) scale *= 2;
  // Half a unit of the codes' last place carries a maximum that would round up into the next
  // binade.
  if (rounding == even)
    maximum += power_of_two_below(maximum) * format_of(quantize_.code_dtype()).epsilon() / 2;
  if (rounding != up) scale = power_of_two_below(maximum) / power_of_two_below(largest);
  return std::clamp(scale, least, 1 / least);
}

std::vector<double> Quantisation::scales() const {
  std::vector<double> all(maxima_.size());
  std::ranges::transform(maxima_, all.begin(), [&](double maximum) { return scale_for(maximum); });
  return all;
}

std::vector<double> Quantisation::codes(const std::vector<double>& scales, double stretch,
                                        Rounding rounding) const {
  const double largest = quantize_.largest_code();
  std::vector<double> values(x_.size());
  for_each_run([&](Index first, Index count, Index block) {
    const double by = divisor(scales[block]);
    if (by == 0) return;
    const double factor = by == power_of_two_below(by) ? 1 : stretch;
    for (Index i = first; i < first + count; ++i)
      values[i] = std::clamp(x_[i] / by * factor, -largest, largest);
  });
  round_values({quantize_.code_dtype(), rounding}, values.data(), values.size());
  return values;
}

Tensors Quantisation::results(const std::vector<double>& code_values,
                              const std::vector<double>& scales) const {
  const Shape shape = {quantize_.rows, quantize_.n};
  Tensors all;
  all.assign("codes",
             quantize_.code_dtype() == DType::e2m1
                 ? converted(pack_fp4(make_tensor(DType::e2m1, shape, code_values), 1), DType::fp64)
                 : make_tensor(DType::fp64, shape, code_values));
  if (!quantize_.static_scale)
    all.assign(
        "scales",
        make_tensor(DType::fp64, quantize_.scaling == Scaling::tensor ? Shape{1} : quantize_.grid(),
                    scales));
  return all;
}

Tensors quantize_reference(const Case& c, const Tensors& inputs) {
  const Quantisation quantisation(read<Quantize>(c), inputs);
  const std::vector<double> scales = quantisation.scales();
  return quantisation.results(quantisation.codes(scales), scales);
}

}  // namespace opdiff
