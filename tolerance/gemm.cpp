#include <opdiff/tolerance/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/reference/gemm.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/sums.h>
#include <opdiff/tolerance/terms.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

/// The parts of each element's scale, over the whole batch.
struct Sizes {
  Matrix root;   ///< |factor| sqrt(sum (ab)^2): what independent errors in the products add up to
  Matrix sum;    ///< |factor sum ab|: what errors in the running sum add up to
  Matrix added;  ///< |beta c| + |bias|
};

/// Some rows and columns of the first matrix of the batch.
struct Block {
  Sample elements;
  GemmTerms terms;
};

/// Evenly spaced rows and columns, and each row's most coherent column, where sums err the most.
Block sample_block(const Gemm& gemm, const GemmTerms& terms, const Matrix& root) {
  constexpr Index side = margins::sample_rows;
  const Index elements = side * side;
  const std::vector<Index> rows = evenly_spaced(gemm.m, elements / std::min(gemm.n, side));
  std::vector<Index> columns = evenly_spaced(gemm.n, elements / std::ssize(rows));
  for (const Index row : rows) {
    Index column = 0;
    (terms.sum.row(row).abs() / root.row(row).max(0x1p-500)).maxCoeff(&column);
    if (std::ranges::find(columns, column) == columns.end()) columns.push_back(column);
  }
  Block block{Sample(rows.size(), columns.size()),
              {terms.a(rows, Eigen::indexing::all), terms.b(Eigen::indexing::all, columns),
               terms.sum(rows, columns), terms.factor, terms.previous(rows, columns),
               terms.bias(Eigen::indexing::all, columns)}};
  for (Index r = 0; r < std::ssize(rows); ++r) {
    for (Index j = 0; j < std::ssize(columns); ++j) {
      block.elements(r, j) = rows[r] * gemm.n + columns[j];
    }
  }
  return block;
}

/// The result from a sum, with every step rounded to `dtype`.
Matrix finish(const GemmTerms& terms, const Matrix& sum, DType dtype) {
  const Matrix product = rounded({dtype}, terms.factor * rounded({dtype}, sum));
  const Matrix total = rounded({dtype}, product + rounded({dtype}, terms.previous));
  return total.rowwise() + terms.bias.row(0);
}

/// Slices of k, each rounded and added into a result of that format.
Matrix split_k(const GemmTerms& terms, Index slices, DType dtype) {
  const Index k = terms.a.cols();
  const Index step = ceil_div(k, slices);
  Matrix total = terms.previous.rowwise() + terms.bias.row(0);
  for (Index start = 0; start < k; start += step) {
    const Index length = std::min(step, k - start);
    const Matrix part =
        multiply(terms.a.middleCols(start, length), terms.b.middleRows(start, length));
    total = rounded({dtype}, total) + rounded({dtype}, terms.factor * part);
  }
  return total;
}

std::vector<Term> list_terms(const Path& path, const Sizes& sizes, const GemmTerms& sample) {
  using enum Term::Width;
  const auto k = static_cast<double>(sample.a.cols());
  const double factor = std::abs(sample.factor);
  const auto emulate = [&](const std::vector<Summation>& sums, DType steps) {
    std::vector<Emulation> emulations;
    emulations.reserve(sums.size());
    for (const Summation& sum : sums) {
      emulations.push_back({sum.name, finish(sample, sum.multiply(sample.a, sample.b), steps)});
    }
    return emulations;
  };

  std::vector<Term> terms;
  terms.push_back({"fp32 sums", fp32, sizes.root + sizes.sum + sizes.added,
                   margins::wide_floor * std::max(1.0, std::sqrt(k) * margins::per_root_term),
                   emulate(wide_sums(path), DType::fp32)});

  if (const NarrowSums sums = narrow_sums(path); !sums.sums.empty()) {
    terms.push_back({"narrow sums", narrow,
                     at_least(sums.smallest_normal * factor * std::sqrt(k), sizes.root + sizes.sum),
                     rounding_floor(sums.epsilon), emulate(sums.sums, DType::fp64)});
  }
  if (const std::vector<Conversion> roundings = operand_roundings(path); !roundings.empty()) {
    Term term{"rounded operands", narrow, sizes.root,
              rounding_floor(format_of(path.operand).epsilon(), 2)};
    if (path.admits(Shortcut::truncated_operands)) term.scale += sizes.sum;  // a bias adds up
    for (const Conversion& rounding : roundings) {
      const Matrix sum = multiply(rounded(rounding, sample.a), rounded(rounding, sample.b));
      term.emulations.push_back({name_of(rounding), finish(sample, sum, DType::fp64)});
    }
    terms.push_back(std::move(term));
  }

  const Format& result = format_of(path.result);
  const double least = result.smallest_normal() * std::max(1.0, factor);
  if (path.admits(Shortcut::eager_steps)) {
    terms.push_back({"16-bit steps", narrow, at_least(least, sizes.sum + sizes.added),
                     rounding_floor(result.epsilon(), 3), emulate({exact_sum()}, path.result)});
  }
  if (path.admits(Shortcut::split_k_partials)) {
    constexpr Index slices = 32;
    terms.push_back({"16-bit partial sums",
                     narrow,
                     at_least(least * std::sqrt(slices), sizes.root + sizes.sum + sizes.added),
                     rounding_floor(result.epsilon(), 2),
                     {{"32 slices of k", split_k(sample, slices, path.result)}}});
  }
  return terms;
}

}  // namespace

Expectations gemm_expectations(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const TensorSpec output = gemm.signature(c.path).output("c");
  const Tensor reference = Tensor::empty(DType::fp64, output.shape);
  const Matrix blank(gemm.batches() * gemm.m, gemm.n);
  Sizes sizes{blank, blank, blank};
  Block sample;

  parallel_for(gemm.batches(), [&](Index batch) {
    const GemmTerms terms = gemm_terms(gemm, inputs, batch);
    const Matrix root = multiply(terms.a.square(), terms.b.square()).sqrt();
    const auto rows = Eigen::seqN(batch * gemm.m, gemm.m);
    const auto all = Eigen::indexing::all;
    as_matrix(reference)(rows, all) = terms.result();
    sizes.root(rows, all) = std::abs(terms.factor) * root;
    sizes.sum(rows, all) = (terms.factor * terms.sum).abs();
    sizes.added(rows, all) = terms.previous.abs().rowwise() + terms.bias.row(0).abs();
    if (batch == 0) sample = sample_block(gemm, terms, root);
  });
  return {
      expect(output, reference, gemm.n, sample.elements, list_terms(c.path, sizes, sample.terms))};
}

}  // namespace opdiff
