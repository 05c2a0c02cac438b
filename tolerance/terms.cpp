#include <opdiff/tolerance/terms.h>

#include <opdiff/core/threads.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace opdiff {
namespace {

/// Below this, flushing fp32's subnormals to zero, as sound kernels may, outweighs rounding.
constexpr double least_wide_scale = 0x1p-102;

/// Elements whose scale is 0, or that are not finite, tell nothing about rounding.
bool measurable(double error, double scale) { return scale > 0 && std::isfinite(error / scale); }

Matrix sampled_scale(const Term& term, const Sample& sample, Index row_length) {
  Matrix scale(sample.rows(), sample.cols());
  for (Index i = 0; i < sample.rows(); ++i) {
    const Index row = sample(i, 0) / row_length;
    const Matrix whole = term.scale({row, 1});
    for (Index j = 0; j < sample.cols(); ++j)
      scale(i, j) = whole(sample(i, j) - (row * row_length));
  }
  return scale;
}

Spread measure_spread(const Term& term, const Matrix& scales, const Sample& sample,
                      const double* reference) {
  Spread spread{term.source, "floor", term.floor};
  for (const Emulation& emulation : term.emulations) {
    double squares = 0;
    double peak = 0;
    double count = 0;
    for (Index i = 0; i < sample.size(); ++i) {
      const double error = emulation.values(i) - reference[sample(i)];
      const double scale = scales(i);
      if (!measurable(error, scale)) continue;
      squares += (error / scale) * (error / scale);
      peak = std::max(peak, std::abs(error / scale));
      ++count;
    }
    const double value =
        std::max(std::sqrt(squares / std::max(count, 1.0)), peak / margins::peak_to_rms);
    if (value > spread.value) spread = {term.source, emulation.name, value};
  }
  return spread;
}

/// The emulations' row gains, as a share of the gain if every element erred the same way.
struct Coherence {
  double rms = 0;
  double mean = 0;
};

Coherence measure_coherence(const Emulation& emulation, const Matrix& scale, double spread,
                            const Sample& sample, const double* reference) {
  double sum = 0;
  double squares = 0;
  double count = 0;
  for (Index row = 0; row < sample.rows(); ++row) {
    double gain = 0;
    double bound = 0;
    for (Index column = 0; column < sample.cols(); ++column) {
      const Index element = sample(row, column);
      const double error = emulation.values(row, column) - reference[element];
      if (!measurable(error, scale(row, column))) continue;
      gain += error * reference[element];
      bound += spread * scale(row, column) * std::abs(reference[element]);
    }
    if (bound == 0) continue;
    sum += gain / bound;
    squares += (gain / bound) * (gain / bound);
    ++count;
  }
  if (count == 0) return {};
  return {std::sqrt(squares / count), std::abs(sum) / count};
}

/// `wide` is the fp32 allowance, and `narrow` the rms of the narrow errors.
RowGain model_gain(const Format& format, const Coherence& coherence, Index length,
                   const double* reference, const double* rounded, const double* wide,
                   const double* narrow) {
  const double smallest = format.smallest_normal();
  const double epsilon = format.epsilon();
  double norm = 0;
  double ideal = 0;
  double ulps = 0;
  double independent = 0;
  double coherent = 0;
  double slack = 0;
  double crowding = 0;
  const double narrow_reach = std::max(margins::own_gain * coherence.mean, margins::tie_reach);
  for (Index i = 0; i < length; ++i) {
    const double size = std::abs(reference[i]);
    const auto binade =
        std::bit_cast<double>(std::bit_cast<std::uint64_t>(size) & (0x7ffULL << 52));
    const double ulp = std::max(binade, smallest) * epsilon;
    const double error = rounded[i] - reference[i];
    norm += size * size;
    ideal += error * reference[i];
    ulps += (ulp * size) * (ulp * size);
    independent += (narrow[i] * size) * (narrow[i] * size);
    coherent += narrow[i] * size;
    // Next to a tie, an fp32 error decides the rounding, and may do so the same way every time.
    const double from_tie = (ulp / 2) - std::abs(error);
    slack += (wide[i] + (from_tie <= wide[i] ? ulp : 0)) * size;
    // So does a narrow bias. Evenly spread results flip by that bias and no more, so only those
    // beyond twice an even share count.
    const double reach = narrow_reach * narrow[i];
    crowding += ((from_tie > wide[i] && from_tie <= reach ? ulp : 0) - 4 * reach) * size;
  }
  if (norm == 0 || !std::isfinite(norm + ideal + ulps + independent + slack)) return {};
  return {.norm = norm,
          .ideal = ideal / norm,
          .final_sd = std::max(std::sqrt(ulps / 12), std::abs(ideal)) / norm,
          .narrow_sd = std::max(std::sqrt(independent), coherence.rms * coherent) / norm,
          .bias = coherence.mean * coherent / norm,
          .wide = (slack + std::max(crowding, 0.0)) / norm};
}

/// Each row's narrow gain is at least what the emulations make of that very row.
void admit_own_gains(std::vector<Matrix> results, Index first_row, Expectation& expectation) {
  for (Matrix& result : results) {
    const Eigen::Map<const Matrix> exact(
        expectation.reference.as<const double>() + (first_row * result.cols()), result.rows(),
        result.cols());
    const Column gains =
        ((rounded({expectation.dtype}, std::move(result)) - exact) * exact).rowwise().sum().abs();
    for (Index i = 0; i < gains.size(); ++i) {
      RowGain& row = expectation.rows[first_row + i];
      if (row.norm > 0 && std::isfinite(gains[i]))
        row.narrow_sd = std::max(row.narrow_sd, gains[i] / row.norm);
    }
  }
}

}  // namespace

double rounding_floor(double epsilon, double count) {
  return margins::one_rounding * epsilon * std::sqrt(count);
}

Matrix at_least(double smallest_normal, Matrix scale) {
  scale = scale.max((scale * 0x1p500).min(smallest_normal));  // branch-free, so that it vectorises
  return scale;
}

Expectation expect(const TensorSpec& output, const Tensor& reference, Index row_length,
                   const Sample& sample, const std::vector<Term>& terms) {
  const auto* values = reference.as<const double>();
  Expectation expectation{output.name, output.dtype, reference};
  expectation.allowance = Tensor::empty(DType::fp64, reference.shape);
  expectation.rows.resize(reference.size() / row_length);

  Coherence coherence;
  for (const Term& term : terms) {
    const Matrix scale = sampled_scale(term, sample, row_length);
    Spread spread = measure_spread(term, scale, sample, values);
    for (const Emulation& emulation : term.emulations) {
      const Coherence own = measure_coherence(emulation, scale, spread.value, sample, values);
      if (term.width == Term::Width::narrow) {
        coherence = {std::max(coherence.rms, own.rms), std::max(coherence.mean, own.mean)};
      } else if (own.rms > 1) {
        // The elements that decide a row's gain err more than the rest, and need the same margin.
        spread = {term.source, emulation.name, spread.value * own.rms};
      }
    }
    if (term.is_shared) coherence.rms = std::max(coherence.rms, 1.0);
    expectation.spreads.push_back(spread);
  }

  const Format& format = format_of(output.dtype);
  const Index rows_at_once = ceil_div(8192, row_length);
  parallel_ranges(std::ssize(expectation.rows), rows_at_once, [&](Index first_row, Index rows) {
    const Index first = first_row * row_length;
    const Index count = rows * row_length;
    Matrix wide = Matrix::Zero(rows, row_length);
    Matrix narrow = Matrix::Zero(rows, row_length);
    for (std::size_t t = 0; t < terms.size(); ++t) {
      const Matrix scale = terms[t].scale({first_row, rows});
      const double spread = expectation.spreads[t].value;
      if (terms[t].width == Term::Width::fp32) {
        wide += margins::wide * spread * at_least(least_wide_scale, scale);
      } else {
        narrow += (spread * scale).square();
      }
    }
    narrow = narrow.sqrt();
    Eigen::Map<Matrix>(expectation.allowance.as<double>() + first, rows, row_length) =
        wide + margins::narrow * narrow;

    Column ideal = Eigen::Map<const Column>(values + first, count);
    round_values({output.dtype}, ideal.data(), count);
    for (Index i = 0; i < count; i += row_length) {
      expectation.rows[(first + i) / row_length] = model_gain(
          format, coherence, row_length, values + first + i, &ideal[i], &wide(i), &narrow(i));
    }
    for (const Term& term : terms) {
      if (term.on_rows) admit_own_gains(term.on_rows({first_row, rows}), first_row, expectation);
    }
  });
  return expectation;
}

}  // namespace opdiff
