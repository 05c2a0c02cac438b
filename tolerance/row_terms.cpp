#include <opdiff/tolerance/row_terms.h>

#include <opdiff/tolerance/margins.h>

#include <array>
#include <cmath>

namespace opdiff {
namespace {

template <std::size_t Lanes>
Column sums_in_lanes(const Matrix& terms) {
  Column sums(terms.rows());
  for (Index row = 0; row < terms.rows(); ++row) {
    std::array<float, Lanes> lanes{};
    for (Index i = 0; i < terms.cols(); ++i)
      lanes[static_cast<std::size_t>(i) % Lanes] += static_cast<float>(terms(row, i));
    float total = 0;
    for (const float lane : lanes) total += lane;
    sums[row] = total;
  }
  return sums;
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
  for (Index i = 0; i < sample.size(); ++i) sample(i) = rows[i / length] * length + i % length;
  std::vector<Term> sampled;
  for (const RowTerm& term : terms) {
    Term& own = sampled.emplace_back(
        Term{term.source, term.width, term.scale, term.floor, {}, term.is_shared});
    for (const auto& [name, run] : term.emulations) {
      Matrix values(sample.rows(), length);
      for (Index i = 0; i < values.rows(); ++i) values.row(i) = run({rows[i], 1});
      own.emulations.push_back({name, std::move(values)});
    }
    if (term.width == Term::Width::fp32) continue;
    own.on_rows = [&term](const Rows& some) {
      std::vector<Matrix> results;
      results.reserve(term.emulations.size());
      for (const RowEmulation& emulation : term.emulations) results.push_back(emulation.run(some));
      return results;
    };
  }
  return expect(output, reference, length, sample, sampled);
}

Column serial_sums(const Matrix& terms) { return sums_in_lanes<1>(terms); }

Column sum_scales(const Matrix& terms) {
  const Column exact = terms.rowwise().sum();
  const double steps =
      std::max(1.0, std::sqrt(static_cast<double>(terms.cols())) * margins::per_root_term);
  const Column usual = steps * exact.abs().max(terms.square().rowwise().sum().sqrt());
  // Equal terms round alike unless they are exact, as exp(0) is and a kernel's own need not be.
  constexpr double inexact = 0.7;
  const Column own = (serial_sums(terms) - exact)
                         .abs()
                         .max((sums_in_lanes<8>(terms) - exact).abs())
                         .max((serial_sums(terms * inexact) / inexact - exact).abs());
  return own.isFinite().select(usual.max(own / margins::wide_floor), usual);
}

Column mean_scales(const Matrix& values) {
  Eigen::ArrayXf running = Eigen::ArrayXf::Zero(values.rows());
  for (Index i = 0; i < values.cols(); ++i)
    running += (values.col(i).cast<float>() - running) * (1 / static_cast<float>(i + 1));
  const Column own = (running.cast<double>() - values.rowwise().mean()).abs() / margins::wide_floor;
  const Column usual = sum_scales(values) / static_cast<double>(values.cols());
  return own.isFinite().select(usual.max(own), usual);
}

Column rounded_column(DType dtype, Column values) {
  round_values({dtype}, values.data(), values.size());
  return values;
}

}  // namespace opdiff
