#include <opdiff/tolerance/terms.h>

#include <opdiff/core/threads.h>
#include <opdiff/tolerance/gain.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

/// Below this, flushing fp32's subnormals to zero, as sound kernels may, outweighs rounding.
constexpr double least_wide_scale = 0x1p-102;

/// Elements whose scale is 0, or that are not finite, tell nothing about rounding.
bool measurable(double error, double scale) { return scale > 0 && std::isfinite(error / scale); }

/// Row by row, since the terms of one row may share their work.
std::vector<Matrix> sampled_scales(const std::vector<Term>& terms, const Sample& sample,
                                   Index row_length) {
  std::vector<Matrix> scales(terms.size(), Matrix(sample.rows(), sample.cols()));
  for (Index i = 0; i < sample.rows(); ++i) {
    const Index row = sample(i, 0) / row_length;
    for (std::size_t t = 0; t < terms.size(); ++t) {
      const Matrix whole = terms[t].scale({row, 1});
      for (Index j = 0; j < sample.cols(); ++j)
        scales[t](i, j) = whole(sample(i, j) - (row * row_length));
    }
  }
  return scales;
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
  const std::vector<Matrix> scales = sampled_scales(terms, sample, row_length);
  for (const Term& term : terms) {
    const Matrix& scale = scales[&term - terms.data()];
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
      Matrix scale = terms[t].scale({first_row, rows});
      const double spread = expectation.spreads[t].value;
      if (terms[t].width == Term::Width::fp32) {
        wide += margins::wide * spread * at_least(least_wide_scale, std::move(scale));
      } else {
        narrow += (spread * scale).square();
      }
    }
    combine_allowances(count, wide.data(), narrow.data(),
                       expectation.allowance.as<double>() + first);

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
