#include <opdiff/reference/quantize.h>

#include <opdiff/core/portable.h>
#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/matrix.h>

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

namespace opdiff {

Tensor flattened(const Tensor& tensor) {
  const Tensor all = contiguous(tensor);
  return {all.data, all.dtype, {all.size()}, {1}, all.storage};
}

Quantisation::Quantisation(const Quantize& quantize, const Tensors& inputs)
    : quantize_(quantize),
      block_(quantize.block()),
      largest_code_(quantize.largest_code()),
      x_(flattened(inputs["x"])),
      maxima_(element_count(quantize.grid())) {
  parallel_ranges(x_.size(), piece, [&](Index first, Index count) {
    const std::vector<double> values = x(first, count);
    const Eigen::Map<const Column> all(values.data(), count);
    if ((all * 0).sum() != 0)
      throw UsageError("quantize is defined for finite values, and x holds others");
    for_each_run(first, count, [&](Index start, Index length, Index block) {
      const double own = all.segment(start, length).abs().maxCoeff();
      const std::atomic_ref maximum(maxima_[block]);
      for (double known = maximum; known < own && !maximum.compare_exchange_weak(known, own);) {
      }
    });
  });
  const auto given = [&](const char* name) {
    const double value = read_values(inputs[name])[0];
    if (value > 0 && std::isfinite(value)) return value;
    throw UsageError(fmt::format("{} must be above 0, not {}", name, value));
  };
  if (quantize.scaling == Scaling::nvfp4) global_scale_ = given("global_scale");
  if (quantize.static_scale) static_scale_ = given("scale");
}

std::vector<double> Quantisation::x(Index first, Index count) const {
  return read_values(x_.slice(0, first, count));
}

void Quantisation::for_each_run(Index first, Index count,
                                const std::function<void(Index, Index, Index)>& visit) const {
  const Index across = ceil_div(quantize_.n, block_[1]);
  for (Index start = 0, row = first / quantize_.n; start < count; ++row) {
    const Index row_start = (row * quantize_.n) - first;
    const Index end = std::min(count, row_start + quantize_.n);
    const Index blocks_above = row / block_[0] * across;
    for (Index j = (start - row_start) / block_[1]; start < end; ++j) {
      const Index length = std::min(end, row_start + ((j + 1) * block_[1])) - start;
      visit(start, length, blocks_above + j);
      start += length;
    }
  }
}

double Quantisation::scale_for(double maximum, Quantize::ScaleRounding rounding) const {
  using enum Quantize::ScaleRounding;
  if (quantize_.static_scale) return static_scale_;
  maximum = std::max(maximum, quantize_.amax_floor);
  const double exact = maximum / largest_code_ / global_scale_;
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
  if (rounding != up) scale = power_of_two_below(maximum) / power_of_two_below(largest_code_);
  return std::clamp(scale, least, 1 / least);
}

std::vector<double> Quantisation::scales() const {
  std::vector<double> all(maxima_.size());
  std::ranges::transform(maxima_, all.begin(), [&](double maximum) { return scale_for(maximum); });
  return all;
}

void Quantisation::divide(double* values, Index count, double scale, double stretch) const {
  Eigen::Map<Column> all(values, count);
  const double by = divisor(scale);
  int exponent = 0;
  const double factor = std::frexp(by, &exponent) == 0.5 ? 1 : stretch;
  if (by == 0) {
    all.setZero();
  } else {
    all = (all / by * factor).max(-largest_code_).min(largest_code_);
  }
}

std::vector<double> Quantisation::codes(const std::vector<double>& scales) const {
  std::vector<double> values = read_values(x_);
  for_each_run(0, x_.size(), [&](Index start, Index length, Index block) {
    divide(&values[start], length, scales[block]);
  });
  round_values({quantize_.code_dtype()}, values.data(), values.size());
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
