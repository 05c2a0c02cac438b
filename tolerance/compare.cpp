#include <opdiff/tolerance/compare.h>

#include <opdiff/core/convert.h>
#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/tolerance/compare.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// The error beyond half an ulp of the output; NaN wherever that or the reference is not finite.
template <class D>
HWY_INLINE hn::Vec<D> excess(D d, double smallest, double epsilon, hn::Vec<D> out,
                             hn::Vec<D> error) {
  const auto half_ulp = hn::Max(binade(d, out), hn::Set(d, smallest)) * hn::Set(d, epsilon / 2);
  return hn::IfThenElse(hn::IsFinite(error), hn::Abs(error) - half_ulp,
                        hn::Set(d, std::numeric_limits<double>::quiet_NaN()));
}

template <class D>
HWY_INLINE hn::Vec<D> ratio_of(D d, hn::Vec<D> beyond, hn::Vec<D> allowance) {
  return hn::IfThenZeroElse(beyond <= hn::Zero(d), beyond / allowance);
}

void finite_ratios(const Format& format, Index count, const double* output, const double* reference,
                   const double* allowance, double* ratios) {
  const double smallest = format.smallest_normal();
  const double epsilon = format.epsilon();
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    const auto out = hn::LoadU(d, output + i);
    const auto beyond = excess(d, smallest, epsilon, out, out - hn::LoadU(d, reference + i));
    hn::StoreU(ratio_of(d, beyond, hn::LoadU(d, allowance + i)), d, ratios + i);
  });
}

/// The sum of the squared ratios, how many elements have an allowance, and sum((out - ref) * ref).
/// `peak` becomes the largest ratio, if that is more.
std::array<double, 3> row_sums(const Format& format, Index count, const double* output,
                               const double* reference, const double* allowance, double& peak) {
  const double smallest = format.smallest_normal();
  const double epsilon = format.epsilon();
  double most = peak;
  const auto sums = sum_lanes<3>(count, [&](auto d, std::size_t i, const auto& add) HWY_ATTR {
    const auto out = hn::LoadU(d, output + i);
    const auto exact = hn::LoadU(d, reference + i);
    const auto allowed = hn::LoadU(d, allowance + i);
    const auto ratio = ratio_of(d, excess(d, smallest, epsilon, out, out - exact), allowed);
    if (!hn::AllFalse(d, ratio > hn::Set(d, most)))
      most = hn::GetLane(hn::MaxOfLanes(d, hn::IfThenZeroElse(hn::IsNaN(ratio), ratio)));
    add(0, ratio * ratio);
    add(1, hn::IfThenElseZero(allowed > hn::Zero(d), hn::Set(d, 1)));
    add(2, (out - exact) * exact);
  });
  peak = most;
  return sums;
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(finite_ratios);
HWY_EXPORT(row_sums);

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double non_finite_ratio(const Expectation& expectation, double out, double reference,
                        double allowance) {
  if (std::isnan(reference)) return std::isnan(out) ? 0 : infinity;
  if (std::isinf(reference)) {
    return out == reference || (expectation.either_infinity && std::isinf(out)) ? 0 : infinity;
  }
  const double ideal = round_value({expectation.dtype}, reference);
  if (std::isnan(out)) return std::isnan(ideal) ? 0 : infinity;  // an overflow of e4m3fn
  if (out == ideal) return 0;
  // An overflow is right if the allowance can carry the reference past the largest value.
  const Format& format = format_of(expectation.dtype);
  const double threshold =
      format.largest() + std::ldexp(format.epsilon() / 2, std::ilogb(format.largest()));
  const double ratio = (threshold - (out > 0 ? reference : -reference)) / allowance;
  return ratio <= margins::peak ? ratio : infinity;
}

/// Fills `ratios`. Non-finite outputs become the reference in `output`, which keeps them out of the
/// gains.
void judge_elements(const Expectation& expectation, const double* reference,
                    const double* allowance, Index count, double* output, double* ratios) {
  HWY_DYNAMIC_DISPATCH(finite_ratios)(format_of(expectation.dtype), count, output, reference,
                                      allowance, ratios);
  for (Index i = 0; i < count; ++i) {
    if (!std::isnan(ratios[i])) continue;
    ratios[i] = non_finite_ratio(expectation, output[i], reference[i], allowance[i]);
    output[i] = reference[i];
  }
}

/// As `row_sums`, for any values.
std::array<double, 3> judge_row(const Expectation& expectation, const double* reference,
                                const double* allowance, double* output, double& peak) {
  const Index length = expectation.row_length;
  const auto take_sums = [&] {
    return HWY_DYNAMIC_DISPATCH(row_sums)(format_of(expectation.dtype), length, output, reference,
                                          allowance, peak);
  };
  std::array<double, 3> sums = take_sums();
  if (!std::isnan(sums[0])) return sums;
  std::vector<double> ratios(length);
  judge_elements(expectation, reference, allowance, length, output, ratios.data());
  sums = take_sums();
  sums[0] = std::inner_product(ratios.begin(), ratios.end(), ratios.begin(), 0.0);
  peak = std::max(peak, std::ranges::max(ratios));
  return sums;
}

/// Of the last elements of those rows, as many as the output has.
std::vector<double> last_ratios(const Expectation& expectation, const ExpectedRows& rows,
                                const Tensor& output) {
  std::vector<double> values = read_values(output);
  std::vector<double> ratios(values.size());
  const Index first = rows.reference.size() - output.size();
  judge_elements(expectation, rows.reference.as<const double>() + first,
                 rows.allowance.as<const double>() + first, output.size(), values.data(),
                 ratios.data());
  return ratios;
}

/// Enough of them to cover the output's last axis.
ExpectedRows last_rows(const Expectation& expectation) {
  const Index count = ceil_div(expectation.shape.back(), expectation.row_length);
  return expectation.rows(expectation.row_count() - count, count);
}

struct Totals {
  double peak = 0;
  double squares = 0;
  Index live = 0;  ///< elements that have an allowance; exact ones would dilute the rms
};

void add_gain_statistics(const std::vector<RowGain>& rows, const std::vector<double>& gains,
                         std::vector<Statistic>& statistics) {
  double live = 0;
  double weights = 0;
  double mean = 0;
  double ideal = 0;
  double final_variance = 0;
  double narrow_sd = 0;
  double systematic = 0;
  double squares = 0;
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const RowGain& row = rows[r];
    if (row.norm == 0) continue;
    const double sd = std::sqrt((row.final_sd * row.final_sd) + (row.narrow_sd * row.narrow_sd));
    const double weight = 1 / ((sd + row.wide) * (sd + row.wide));
    // `wide` has its margin already.
    const double relative = gains[r] / (sd + (row.wide / margins::row_gain));
    ++live;
    weights += weight;
    mean += weight * gains[r];
    ideal += weight * row.ideal;
    final_variance += (weight * row.final_sd) * (weight * row.final_sd);
    narrow_sd += weight * row.narrow_sd;
    systematic += weight * (row.wide + margins::own_gain * row.bias);
    squares += relative * relative;
  }
  if (live < margins::least_count) return;
  // Rows can share a narrow rounding, such as one table entry, so that noise is not taken to
  // average out over more rows than the emulations were measured on.
  const double standard_error =
      std::sqrt(final_variance + (narrow_sd * narrow_sd / margins::sample_rows));
  const double limit = (margins::mean_gain * standard_error) + systematic;
  // Where results crowd together, even correct rounding has a bias.
  mean -= std::clamp(mean, -std::abs(ideal), std::abs(ideal));
  statistics.push_back({"mean gain", mean / weights, limit / weights});
  statistics.push_back({"row gain", std::sqrt(squares / live), margins::row_gain});
}

}  // namespace

Measurement measure(const Expectation& expectation, const Tensor& output) {
  const Tensor elements = contiguous(output);
  const Index rows = expectation.row_count();
  const Index length = expectation.row_length;
  const Index rows_at_once = expectation.rows_at_once;
  std::vector<Totals> pieces(ceil_div(rows, rows_at_once));
  std::vector<RowGain> due(rows);
  std::vector<double> gains(rows);

  parallel_ranges(rows, rows_at_once, [&](Index first_row, Index row_count) {
    const ExpectedRows expected = expectation.rows(first_row, row_count);
    const auto* reference = expected.reference.as<const double>();
    const auto* allowance = expected.allowance.as<const double>();
    const Index count = row_count * length;
    const Storage scratch(count * sizeof(double));
    auto* values = reinterpret_cast<double*>(scratch.data());
    decode(elements.dtype, elements.data + (first_row * length * size_of(elements.dtype)), values,
           count);
    Totals totals;
    for (Index row = first_row, i = 0; i < count; ++row, i += length) {
      const auto [squares, live, gain] =
          judge_row(expectation, reference + i, allowance + i, values + i, totals.peak);
      totals.squares += squares;
      totals.live += static_cast<Index>(live);
      due[row] = expected.gains[row - first_row];
      gains[row] = gain / due[row].norm;
    }
    pieces[first_row / rows_at_once] = totals;
  });

  Totals all;
  for (const Totals& piece : pieces) {
    all = {std::max(all.peak, piece.peak), all.squares + piece.squares, all.live + piece.live};
  }
  Measurement measurement{
      expectation.name, {{"peak", all.peak, margins::peak}}, expectation.spreads};
  if (all.live >= margins::least_count) {
    measurement.statistics.push_back(
        {"rms", std::sqrt(all.squares / static_cast<double>(all.live)), margins::rms});
  }
  add_gain_statistics(due, gains, measurement.statistics);
  return measurement;
}

bool passes_within(double share, const Measurement& measurement) {
  return std::ranges::all_of(measurement.statistics, [=](const Statistic& statistic) {
    return statistic.share() <= share;
  });
}

bool passes(const Measurement& measurement) { return passes_within(1, measurement); }

std::vector<double> excess_ratios(const Expectation& expectation, const Tensor& output) {
  return last_ratios(expectation, expectation.whole(), output);
}

bool rejects_constants(const Expectation& expectation, double berth) {
  const ExpectedRows rows = last_rows(expectation);
  const auto* reference = rows.reference.as<const double>();
  const double* end = reference + rows.reference.size();
  const auto [least, most] = std::minmax_element(end - expectation.shape.back(), end);
  const auto* allowance = rows.allowance.as<const double>();
  const Format& format = format_of(expectation.dtype);
  const double size = std::max({std::abs(*least), std::abs(*most), format.smallest_normal()});
  const double reach =
      berth * margins::peak * (allowance[least - reference] + allowance[most - reference]);
  return size <= format.largest() &&
         *most - *least > reach + (2 * format.epsilon() * (size + reach));
}

bool rejects_last_row(const Expectation& expectation, const Tensor& output, double berth) {
  Tensor last_row = output;
  while (last_row.rank() > 1) last_row = last_row[last_row.shape[0] - 1];
  return std::ranges::max(last_ratios(expectation, last_rows(expectation), last_row)) >
         berth * margins::peak;
}

bool rejects(const Expectation& expectation, const Tensor& output) {
  return rejects_last_row(expectation, output) || !passes(measure(expectation, output));
}

}  // namespace opdiff
#endif
