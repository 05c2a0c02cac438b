#include <opdiff/tolerance/row_terms.h>

#include <opdiff/tolerance/margins.h>

#include <array>
#include <cmath>
#include <numeric>

namespace opdiff {
namespace {

/// Equal terms round alike unless they are exact, as exp(0) is and a kernel's own need not be.
constexpr double inexact = 0.7;

/// Rows whose sums run side by side, since each step of one waits on the step before.
constexpr Index most_abreast = 4;

/// A row's fp32 sums, and its mean by Welford's method.
struct Fp32Sums {
  float serial = 0;
  float of_inexact = 0;
  float in_lanes = 0;
  float running_mean = 0;
};

template <bool WithMeans, Index Abreast>
std::array<Fp32Sums, Abreast> sums_abreast(const std::array<const double*, Abreast> rows,
                                           Index count) {
  constexpr Index width = 8;
  constexpr Index chunk = 32 * width;
  std::array<Fp32Sums, Abreast> sums{};
  std::array<std::array<float, width>, Abreast> lanes{};
  for (Index first = 0; first < count; first += chunk) {
    const int some = static_cast<int>(std::min(chunk, count - first));
    std::array<std::array<float, chunk>, Abreast> plain;
    std::array<std::array<float, chunk>, Abreast> scaled;
    std::array<float, chunk> shares;
    for (Index r = 0; r < Abreast; ++r) {
      for (int i = 0; i < some; ++i) {
        plain[r][i] = static_cast<float>(rows[r][first + i]);
        scaled[r][i] = static_cast<float>(rows[r][first + i] * inexact);
      }
      std::fill(plain[r].begin() + some, plain[r].begin() + (ceil_div(some, width) * width), 0);
      for (int i = 0; i < some; i += width) {
#pragma omp simd
        for (Index lane = 0; lane < width; ++lane) lanes[r][lane] += plain[r][i + lane];
      }
    }
    for (int i = 0; i < some && WithMeans; ++i)
      shares[i] = 1 / static_cast<float>(static_cast<int>(first) + i + 1);
    for (int i = 0; i < some; ++i) {
      for (Index r = 0; r < Abreast; ++r) {
        sums[r].serial += plain[r][i];
        sums[r].of_inexact += scaled[r][i];
        if (WithMeans) sums[r].running_mean += (plain[r][i] - sums[r].running_mean) * shares[i];
      }
    }
  }
  for (Index r = 0; r < Abreast; ++r)
    sums[r].in_lanes = std::accumulate(lanes[r].begin(), lanes[r].end(), 0.0F);
  return sums;
}

template <bool WithMeans>
std::vector<Fp32Sums> fp32_sums(const Matrix& terms) {
  std::vector<Fp32Sums> sums(terms.rows() + most_abreast);
  vectorised([&] {
    for (Index first = 0; first < terms.rows(); first += most_abreast) {
      if (first + 1 == terms.rows()) {
        sums[first] = sums_abreast<WithMeans, 1>({&terms(first, 0)}, terms.cols())[0];
        break;
      }
      std::array<const double*, most_abreast> rows;
      for (Index r = 0; r < most_abreast; ++r)
        rows[r] = &terms(std::min(first + r, terms.rows() - 1), 0);
      std::ranges::copy(sums_abreast<WithMeans, most_abreast>(rows, terms.cols()),
                        sums.begin() + first);
    }
  });
  return sums;
}

/// `exact` has the rows' sums.
Column sum_scales(const Matrix& terms, const Column& exact, const std::vector<Fp32Sums>& sums) {
  const double steps =
      std::max(1.0, std::sqrt(static_cast<double>(terms.cols())) * margins::per_root_term);
  const Column usual = steps * exact.abs().max(row_sums(terms.square()).sqrt());
  Column own = Column::Zero(terms.rows());
  for (Index row = 0; row < own.size(); ++row) {
    const Fp32Sums& each = sums[row];
    for (const double sum : {double{each.serial}, double{each.in_lanes}, each.of_inexact / inexact})
      own[row] = std::max(std::abs(sum - exact[row]), own[row]);
  }
  return own.isFinite().select(usual.max(own / margins::wide_floor), usual);
}

/// The same function, but for having been run on all of the rows already.
Scale computed(const Scale& function, Index rows) {
  return [all = function({0, rows})](const Rows& some) {
    Matrix copy(some.count, all.cols());
    std::copy_n(&all(some.first, 0), copy.size(), copy.data());
    return copy;
  };
}

}  // namespace

RowTerm wide_term(Scale scale, std::vector<RowEmulation> emulations) {
  return {"fp32 arithmetic", Term::Width::fp32, std::move(scale), margins::wide_floor,
          std::move(emulations)};
}

Expectation expect_rows_lazily(const TensorSpec& output, Reference reference,
                               std::vector<RowTerm> terms) {
  const Index length = output.shape.back();
  const Index height = element_count(output.shape) / length;
  const std::vector<Index> rows = evenly_spaced(height, margins::sample_rows);
  // Where the sample is much of the whole, no row is worked on twice.
  if (height <= 4 * margins::sample_rows && height * length <= 1 << 15) {
    reference = computed(reference, height);
    for (RowTerm& term : terms) {
      term.scale = computed(term.scale, height);
      for (RowEmulation& emulation : term.emulations)
        emulation.run = computed(emulation.run, height);
    }
  }
  std::vector<Term> all;
  for (RowTerm& term : terms) {
    Term& own = all.emplace_back(
        Term{term.source, term.width, std::move(term.scale), term.floor, {}, term.is_shared});
    for (RowEmulation& emulation : term.emulations)
      own.emulations.push_back({emulation.name, {}, std::move(emulation.run)});
  }
  return expect_lazily(output, std::move(reference), rows, std::move(all));
}

Expectation expect_rows(const TensorSpec& output, const Tensor& reference,
                        std::vector<RowTerm> terms) {
  Expectation expectation =
      expect_rows_lazily(output, rows_in(reference, output.shape.back()), std::move(terms));
  std::ignore = expectation.whole();
  return expectation;
}

Expectation with_rows_abreast(Expectation expectation) {
  constexpr Index longest = 1 << 13;  // of which that many fit the cache
  if (expectation.row_length <= longest)
    expectation.rows_at_once = ceil_div(expectation.rows_at_once, most_abreast) * most_abreast;
  return expectation;
}

Column serial_sums(const Matrix& terms) {
  const std::vector<Fp32Sums> all = fp32_sums<false>(terms);
  return Column::NullaryExpr(terms.rows(), [&](Index row) { return double{all[row].serial}; });
}

Column sum_scales(const Matrix& terms) {
  return sum_scales(terms, row_sums(terms), fp32_sums<false>(terms));
}

Column mean_scales(const Matrix& values) {
  const auto count = static_cast<double>(values.cols());
  const Column exact = row_sums(values);
  const std::vector<Fp32Sums> sums = fp32_sums<true>(values);
  Column scales = sum_scales(values, exact, sums) / count;
  for (Index row = 0; row < scales.size(); ++row) {
    const double own =
        std::abs(sums[row].running_mean - (exact[row] / count)) / margins::wide_floor;
    if (std::isfinite(own)) scales[row] = std::max(scales[row], own);
  }
  return scales;
}

Column rounded_column(DType dtype, Column values) {
  round_values({dtype}, values.data(), values.size());
  return values;
}

}  // namespace opdiff
