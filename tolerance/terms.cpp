#include <opdiff/tolerance/terms.h>

#include <opdiff/tolerance/gain.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace opdiff {
namespace {

/// The reference and each term's scale, at the sampled elements.
struct Sampled {
  Matrix reference;
  std::vector<Matrix> scales;
};

/// Row by row, since the terms of one row may share their work.
Sampled take_sample(const Reference& reference, const std::vector<Term>& terms,
                    const Sample& sample, Index row_length) {
  const Matrix blank(sample.rows(), sample.cols());
  Sampled sampled{blank, std::vector(terms.size(), blank)};
  for (Index i = 0; i < sample.rows(); ++i) {
    const Index row = sample(i, 0) / row_length;
    const auto pick = [&](const Matrix& whole, Matrix& some) {
      for (Index j = 0; j < sample.cols(); ++j)
        some(i, j) = whole(sample(i, j) - (row * row_length));
    };
    pick(reference({row, 1}), sampled.reference);
    for (std::size_t t = 0; t < terms.size(); ++t)
      pick(terms[t].scale({row, 1}), sampled.scales[t]);
  }
  return sampled;
}

/// An emulation's errors in units of the scale, row by row. Elements whose scale is 0, or that are
/// not finite, tell nothing about rounding.
struct SampledErrors {
  double spread;
  Column gains;   ///< sum(error * ref)
  Column bounds;  ///< sum(scale * |ref|)

  SampledErrors(const Matrix& values, const Matrix& reference, const Matrix& scale) {
    const Matrix relative = evaluated((values - reference).abs() / scale);
    const auto where_it_counts = [&](const auto& expression) {
      return relative.binaryExpr(expression, [](double ratio, double x) {
        return ratio < std::numeric_limits<double>::infinity() ? x : 0;
      });
    };
    const double count =
        row_sums(where_it_counts(Matrix::Ones(values.rows(), values.cols()))).sum();
    const double squares = row_sums(finite(relative).square()).sum();
    const double peak = values.size() > 0 ? row_maxima(finite(relative)).maxCoeff() : 0;
    spread = std::max(std::sqrt(squares / std::max(count, 1.0)), peak / margins::peak_to_rms);
    gains = row_sums(where_it_counts((values - reference) * reference));
    bounds = row_sums(where_it_counts(scale * reference.abs()));
  }

  [[nodiscard]] Coherence coherence(double unit) const {
    double sum = 0;
    double of_squares = 0;
    double rows = 0;
    for (Index i = 0; i < gains.size(); ++i) {
      if (unit * bounds[i] == 0) continue;
      const double share = gains[i] / (unit * bounds[i]);
      sum += share;
      of_squares += share * share;
      ++rows;
    }
    if (rows == 0) return {};
    return {std::sqrt(of_squares / rows), std::abs(sum) / rows};
  }
};

/// Also raises `coherence` to the term's own.
Spread measure_spread(const Term& term, const Matrix& reference, const Matrix& scale,
                      Coherence& coherence) {
  Spread spread{term.source, "floor", term.floor};
  std::vector<SampledErrors> errors;
  errors.reserve(term.emulations.size());
  for (const Emulation& emulation : term.emulations) {
    const double value = errors.emplace_back(emulation.values, reference, scale).spread;
    if (value > spread.value) spread = {term.source, emulation.name, value};
  }
  for (std::size_t e = 0; e < errors.size(); ++e) {
    const Coherence own = errors[e].coherence(spread.value);
    if (term.width == Term::Width::narrow) {
      coherence = {std::max(coherence.rms, own.rms), std::max(coherence.mean, own.mean)};
    } else if (own.rms > 1) {
      // The elements that decide a row's gain err more than the rest, and need the same margin.
      spread = {term.source, term.emulations[e].name, spread.value * own.rms};
    }
  }
  if (term.is_shared) coherence.rms = std::max(coherence.rms, 1.0);
  return spread;
}

/// Each row's narrow gain is at least what the emulations make of that very row.
void admit_own_gains(DType dtype, std::vector<Matrix> results, ExpectedRows& rows) {
  const auto exact = as_matrix(rows.reference);
  for (Matrix& result : results) {
    const Column gains = row_sums((rounded({dtype}, std::move(result)) - exact) * exact).abs();
    for (Index i = 0; i < gains.size(); ++i) {
      RowGain& row = rows.gains[i];
      if (row.norm > 0 && std::isfinite(gains[i]))
        row.narrow_sd = std::max(row.narrow_sd, gains[i] / row.norm);
    }
  }
}

/// All that it takes to work out any rows of an expectation.
struct Model {
  DType dtype;
  Reference reference;
  std::vector<Term> terms;
  std::vector<double> spreads;
  Coherence coherence;

  void fill(Index first_row, ExpectedRows& some) const {
    const Rows rows = {first_row, std::ssize(some.gains)};
    Matrix ideal = reference(rows);
    std::copy_n(ideal.data(), ideal.size(), some.reference.as<double>());
    round_values({dtype}, ideal.data(), ideal.size());
    // Each is in units of its first term's spread, so that a lone term needs no pass of its own.
    std::array<Matrix, 2> totals;
    std::array<double, 2> units{};
    for (std::size_t t = 0; t < terms.size(); ++t) {
      const auto width = static_cast<std::size_t>(terms[t].width);
      Matrix scale = terms[t].scale(rows);
      Matrix& total = totals.at(width);
      if (total.size() == 0) {
        total = std::move(scale);
        units.at(width) = spreads[t];
      } else if (terms[t].width == Term::Width::fp32) {
        set(total, total + spreads[t] / units[0] * scale);
      } else {
        set(total, roots(total.square() + (spreads[t] / units[1] * scale).square()));
      }
    }
    for (Matrix& total : totals) {
      if (total.size() == 0) total.setZero(ideal.rows(), ideal.cols());
    }
    for (Index i = 0, start = 0; i < rows.count; ++i, start += ideal.cols()) {
      some.gains[i] = model_row(format_of(dtype), coherence, ideal.cols(),
                                {some.reference.as<double>() + start, &ideal(start),
                                 &totals[0](start), margins::wide * units[0], &totals[1](start),
                                 units[1], some.allowance.as<double>() + start});
    }
    for (const Term& term : terms) {
      if (term.on_rows) admit_own_gains(dtype, term.on_rows(rows), some);
    }
  }
};

}  // namespace

double rounding_floor(double epsilon, double count) {
  return margins::one_rounding * epsilon * std::sqrt(count);
}

bool is_plain_16_bit(const Path& path) {
  return size_of(path.storage) == 2 && path.shortcuts == std::vector{Shortcut::intermediates};
}

Reference rows_in(const Tensor& reference, Index row_length) {
  return [=](const Rows& rows) -> Matrix {
    Matrix some(rows.count, row_length);
    std::copy_n(reference.as<const double>() + (rows.first * row_length), some.size(), some.data());
    return some;
  };
}

Expectation expect_lazily(const TensorSpec& output, Reference reference, Index row_length,
                          const Sample& sample, std::vector<Term> terms) {
  const Sampled sampled = take_sample(reference, terms, sample, row_length);
  const auto model =
      std::make_shared<Model>(Model{output.dtype, std::move(reference), std::move(terms)});
  Expectation expectation(output, row_length, std::bind_front(&Model::fill, model));
  for (std::size_t t = 0; t < model->terms.size(); ++t) {
    expectation.spreads.push_back(
        measure_spread(model->terms[t], sampled.reference, sampled.scales[t], model->coherence));
    model->spreads.push_back(expectation.spreads.back().value);
    model->terms[t].emulations.clear();
  }
  // A small one is looked at several times over.
  if (expectation.row_count() <= 4 * expectation.rows_at_once) std::ignore = expectation.whole();
  return expectation;
}

Expectation expect(const TensorSpec& output, const Tensor& reference, Index row_length,
                   const Sample& sample, std::vector<Term> terms) {
  Expectation expectation =
      expect_lazily(output, rows_in(reference, row_length), row_length, sample, std::move(terms));
  std::ignore = expectation.whole();
  return expectation;
}

}  // namespace opdiff
