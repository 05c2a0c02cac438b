#include <opdiff/tolerance/terms.h>

#include <opdiff/core/threads.h>
#include <opdiff/tolerance/gain.h>
#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace opdiff {
namespace {

/// An emulation's errors in units of the scale, row by row. Elements whose scale is 0, or that are
/// not finite, tell nothing about rounding.
struct SampledErrors {
  Column counts;
  Column squares;
  Column peaks;
  Column gains;   ///< sum(error * ref)
  Column bounds;  ///< sum(scale * |ref|)

  explicit SampledErrors(Index rows)
      : counts(rows), squares(rows), peaks(rows), gains(rows), bounds(rows) {}

  void take(const Rows& rows, const MatrixView& values, const Matrix& reference,
            const Matrix& scale) {
    const Matrix relative = evaluated((values - reference).abs() / scale);
    const auto where_it_counts = [&](const auto& expression) {
      return relative.binaryExpr(expression, [](double ratio, double x) {
        return ratio < std::numeric_limits<double>::infinity() ? x : 0;
      });
    };
    const auto part = [&](Column& all) { return all.segment(rows.first, rows.count); };
    part(counts) = row_sums(where_it_counts(Matrix::Ones(values.rows(), values.cols())));
    part(squares) = row_sums(finite(relative).square());
    part(peaks) = row_maxima(finite(relative));
    part(gains) = row_sums(where_it_counts((values - reference) * reference));
    part(bounds) = row_sums(where_it_counts(scale * reference.abs()));
  }

  [[nodiscard]] double spread() const {
    if (peaks.size() == 0) return 0;
    return std::max(std::sqrt(squares.sum() / std::max(counts.sum(), 1.0)),
                    peaks.maxCoeff() / margins::peak_to_rms);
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
Spread measure_spread(const Term& term, const std::vector<SampledErrors>& errors,
                      Coherence& coherence) {
  Spread spread{term.source, "floor", term.floor};
  for (std::size_t e = 0; e < errors.size(); ++e) {
    const double value = errors[e].spread();
    if (value > spread.value) spread = {term.source, term.emulations[e].name, value};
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
void admit_own_gains(DType dtype, Matrix result, ExpectedRows& rows) {
  const auto exact = as_matrix(rows.reference);
  const Column gains = row_sums((rounded({dtype}, std::move(result)) - exact) * exact).abs();
  for (Index i = 0; i < gains.size(); ++i) {
    RowGain& row = rows.gains[i];
    if (row.norm > 0 && std::isfinite(gains[i]))
      row.narrow_sd = std::max(row.narrow_sd, gains[i] / row.norm);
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
      for (const Emulation& emulation : term.emulations) {
        if (term.width == Term::Width::narrow && emulation.on_rows)
          admit_own_gains(dtype, emulation.on_rows(rows), some);
      }
    }
  }
};

/// The values that a function of rows has in those rows of the sample.
using Pick = std::function<Matrix(const Scale&, const Rows& of_sample)>;

Expectation expect_from(const TensorSpec& output, Model given, Index row_length, Index sample_rows,
                        const Pick& pick) {
  const auto model = std::make_shared<Model>(std::move(given));
  std::vector<Term>& terms = model->terms;
  std::vector<std::vector<SampledErrors>> errors;
  errors.reserve(terms.size());
  for (const Term& term : terms)
    errors.emplace_back(term.emulations.size(), SampledErrors(sample_rows));
  const bool is_emulated =
      std::ranges::any_of(terms, [](const Term& term) { return !term.emulations.empty(); });
  // The terms of one row may share their work, so long rows are taken singly.
  const Index at_once = row_length >= 2048 ? 1 : ceil_div(1 << 15, row_length);
  parallel_ranges(is_emulated ? sample_rows : 0, at_once, [&](Index first, Index count) {
    const Rows rows = {first, count};
    const Matrix reference = pick(model->reference, rows);
    for (std::size_t t = 0; t < terms.size(); ++t) {
      if (terms[t].emulations.empty()) continue;
      const Matrix scale = pick(terms[t].scale, rows);
      for (std::size_t e = 0; e < errors[t].size(); ++e) {
        const Emulation& emulation = terms[t].emulations[e];
        if (emulation.on_rows) {
          errors[t][e].take(rows, pick(emulation.on_rows, rows), reference, scale);
        } else {
          errors[t][e].take(rows, rows.of(emulation.values), reference, scale);
        }
      }
    }
  });
  Expectation expectation(output, row_length, std::bind_front(&Model::fill, model));
  for (std::size_t t = 0; t < terms.size(); ++t) {
    expectation.spreads.push_back(measure_spread(terms[t], errors[t], model->coherence));
    model->spreads.push_back(expectation.spreads.back().value);
  }
  // A small one is looked at several times over.
  if (expectation.row_count() <= 4 * expectation.rows_at_once) std::ignore = expectation.whole();
  return expectation;
}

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
  const auto pick = [&](const Scale& function, const Rows& rows) {
    Matrix some(rows.count, sample.cols());
    for (Index i = 0; i < rows.count; ++i) {
      const auto elements = sample.row(rows.first + i);
      const Index row = elements[0] / row_length;
      const Matrix whole = function({row, 1});
      for (Index j = 0; j < sample.cols(); ++j)
        some(i, j) = whole(elements[j] - (row * row_length));
    }
    return some;
  };
  return expect_from(output, {output.dtype, std::move(reference), std::move(terms)}, row_length,
                     sample.rows(), pick);
}

Expectation expect_lazily(const TensorSpec& output, Reference reference,
                          const std::vector<Index>& rows, std::vector<Term> terms) {
  const Index length = output.shape.back();
  const auto pick = [&](const Scale& function, const Rows& places) {
    const Index first = rows[places.first];
    const Index span = rows[places.first + places.count - 1] - first + 1;
    if (span == places.count) return function({first, span});
    Matrix some(places.count, length);
    for (Index i = 0; i < places.count; ++i)
      std::copy_n(function({rows[places.first + i], 1}).data(), length, &some(i, 0));
    return some;
  };
  return expect_from(output, {output.dtype, std::move(reference), std::move(terms)}, length,
                     std::ssize(rows), pick);
}

Expectation expect(const TensorSpec& output, const Tensor& reference, Index row_length,
                   const Sample& sample, std::vector<Term> terms) {
  Expectation expectation =
      expect_lazily(output, rows_in(reference, row_length), row_length, sample, std::move(terms));
  std::ignore = expectation.whole();
  return expectation;
}

}  // namespace opdiff
