#include <opdiff/tolerance/row_terms.h>

#include <opdiff/tolerance/margins.h>

#include <array>
#include <cmath>
#include <numeric>

namespace opdiff {
namespace {

/// Equal terms round alike unless they are exact, as exp(0) is and a kernel's own need not be.
constexpr double inexact = 0.7;

/// A row's fp32 sum: serial, in eight lanes, and serial on inexact terms. One loop runs all three,
/// since each waits on its own additions alone.
std::array<double, 3> fp32_sums(const double* terms, Index count) {
  constexpr Index width = 8;
  float serial = 0;
  float scaled = 0;
  std::array<float, width> lanes{};
  const auto add = [&](Index first, Index some) {
    for (Index lane = 0; lane < some; ++lane) {
      serial += static_cast<float>(terms[first + lane]);
      lanes[lane] += static_cast<float>(terms[first + lane]);
      scaled += static_cast<float>(terms[first + lane] * inexact);
    }
  };
  for (Index first = 0; first + width <= count; first += width) add(first, width);
  add(count - (count % width), count % width);
  return {serial, std::accumulate(lanes.begin(), lanes.end(), 0.0F), scaled / inexact};
}

}  // namespace

RowTerm wide_term(Scale scale, std::vector<RowEmulation> emulations) {
  return {"fp32 arithmetic", Term::Width::fp32, std::move(scale), margins::wide_floor,
          std::move(emulations)};
}

Expectation expect_rows(const TensorSpec& output, const Tensor& reference,
                        const std::vector<RowTerm>& terms) {
  const Index length = reference.shape.back();
  const std::vector<Index> rows = evenly_spaced(reference.size() / length, margins::sample_rows);
  Sample sample(rows.size(), length);
  for (Index i = 0; i < sample.rows(); ++i)
    std::iota(&sample(i, 0), &sample(i, 0) + length, rows[i] * length);
  std::vector<Term> sampled;
  for (const RowTerm& term : terms) {
    Term& own = sampled.emplace_back(
        Term{term.source, term.width, term.scale, term.floor, {}, term.is_shared});
    for (const RowEmulation& emulation : term.emulations)
      own.emulations.push_back({emulation.name, Matrix(sample.rows(), length)});
    if (term.width == Term::Width::fp32) continue;
    own.on_rows = [&term](const Rows& some) {
      std::vector<Matrix> results;
      results.reserve(term.emulations.size());
      for (const RowEmulation& emulation : term.emulations) results.push_back(emulation.run(some));
      return results;
    };
  }
  for (Index i = 0; i < sample.rows(); ++i) {
    for (std::size_t t = 0; t < terms.size(); ++t) {
      for (std::size_t e = 0; e < terms[t].emulations.size(); ++e)
        sampled[t].emulations[e].values.row(i) = terms[t].emulations[e].run({rows[i], 1});
    }
  }
  return expect(output, reference, length, sample, sampled);
}

Column serial_sums(const Matrix& terms) {
  Column sums(terms.rows());
  for (Index row = 0; row < sums.size(); ++row)
    sums[row] = fp32_sums(&terms(row, 0), terms.cols())[0];
  return sums;
}

Column sum_scales(const Matrix& terms) {
  const Column exact = terms.rowwise().sum();
  const double steps =
      std::max(1.0, std::sqrt(static_cast<double>(terms.cols())) * margins::per_root_term);
  const Column usual = steps * exact.abs().max(terms.square().rowwise().sum().sqrt());
  Column own = Column::Zero(terms.rows());
  for (Index row = 0; row < own.size(); ++row) {
    for (const double sum : fp32_sums(&terms(row, 0), terms.cols()))
      own[row] = std::max(std::abs(sum - exact[row]), own[row]);
  }
  return own.isFinite().select(usual.max(own / margins::wide_floor), usual);
}

Column mean_scales(const Matrix& values) {
  Eigen::ArrayXf running(values.rows());
  // Two rows at a time, since each step waits on the one before.
  for (Index row = 0; row < values.rows(); row += 2) {
    const Index next = std::min(row + 1, values.rows() - 1);
    float mean = 0;
    float next_mean = 0;
    for (Index i = 0; i < values.cols(); ++i) {
      const float share = 1 / static_cast<float>(i + 1);
      mean += (static_cast<float>(values(row, i)) - mean) * share;
      next_mean += (static_cast<float>(values(next, i)) - next_mean) * share;
    }
    running[row] = mean;
    running[next] = next_mean;
  }
  const Column own = (running.cast<double>() - values.rowwise().mean()).abs() / margins::wide_floor;
  const Column usual = sum_scales(values) / static_cast<double>(values.cols());
  return own.isFinite().select(usual.max(own), usual);
}

Column rounded_column(DType dtype, Column values) {
  round_values({dtype}, values.data(), values.size());
  return values;
}

}  // namespace opdiff
