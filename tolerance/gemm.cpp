#include <opdiff/tolerance/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/reference/gemm.h>
#include <opdiff/tolerance/gemm_sizes.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/sums.h>
#include <opdiff/tolerance/terms.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

using enum GemmPart;

/// Some rows and columns of one matrix of the batch.
struct Block {
  Sample elements;
  GemmTerms terms;
};

constexpr Index side = margins::sample_rows;

/// Over all blocks.
Index sample_height(const Gemm& gemm, Index blocks) {
  return std::min(gemm.m * blocks, side * side / std::min(gemm.n, side));
}

std::vector<Index> sampled_rows(const Gemm& gemm, const Gemm::Piece& piece, Index blocks) {
  const Index count = ceil_div(sample_height(gemm, blocks), blocks);
  std::vector<Index> rows = evenly_spaced(piece.rows, count);
  rows.resize(count, 0);  // all blocks have one shape, however short a group is
  return rows;
}

/// Evenly spaced rows and columns, and each row's most coherent column, where sums err the most.
Block sample_block(const Gemm& gemm, const GemmProducts& products, const GemmSizes& sizes,
                   const Gemm::Piece& piece, Index blocks) {
  const std::vector<Index> rows = sampled_rows(gemm, piece, blocks);
  std::vector<Index> columns =
      evenly_spaced(gemm.n, std::max(side, side * side / sample_height(gemm, blocks)));
  const Index first_row = (piece.of_a * gemm.m) + piece.first_row;
  if (std::ssize(columns) < gemm.n) {
    for (const Index row : rows) {
      const auto own = [&](GemmPart part) { return scale_of(sizes, {part})({first_row + row, 1}); };
      evaluated(own(of_sum) / own(of_products).max(0x1p-500))
          .row(0)
          .maxCoeff(&columns.emplace_back());
    }
  }
  Block block{Sample(rows.size(), columns.size()),
              products.terms(piece, std::bind_front(take, rows), std::bind_front(take, columns))};
  for (Index r = 0; r < std::ssize(rows); ++r) {
    for (Index j = 0; j < std::ssize(columns); ++j)
      block.elements(r, j) = (first_row + rows[r]) * gemm.n + columns[j];
  }
  return block;
}

/// Each block of k is summed by itself, then scaled and added in fp32.
Matrix blockwise(const GemmTerms& terms, const Summation& sum) {
  Matrix total = Matrix::Zero(terms.a.rows(), terms.b.cols());
  for (Index block = 0; block < terms.a_scales.cols(); ++block) {
    const Index start = block * terms.depth;
    const Index length = std::min(terms.depth, terms.a.cols() - start);
    const Matrix part =
        sum.multiply(terms.a.middleCols(start, length), terms.b.middleRows(start, length));
    total = rounded(
        {DType::fp32},
        total + rounded({DType::fp32}, part.colwise() * terms.a_scales.col(block)).rowwise() *
                    terms.b_scales.row(block));
  }
  return total;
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

/// The blocks one below the other, each as `part` makes it.
template <class Make>
auto stack(const std::vector<Block>& blocks, const Make& part) {
  const Sample& shape = blocks[0].elements;
  std::remove_cvref_t<decltype(part(blocks[0]))> all(shape.rows() * std::ssize(blocks),
                                                     shape.cols());
  for (Index i = 0; i < std::ssize(blocks); ++i)
    all.middleRows(i * shape.rows(), shape.rows()) = part(blocks[i]);
  return all;
}

std::vector<Term> list_terms(const Gemm& gemm, const Path& path, const GemmSizes& sizes,
                             const std::vector<Block>& blocks) {
  using enum Term::Width;
  const auto k = static_cast<double>(blocks[0].terms.a.cols());
  const double factor = std::abs(blocks[0].terms.factor);
  // With `operands`, they take their scales first and are rounded to that.
  const auto emulate = [&](const std::vector<Summation>& sums, DType steps,
                           std::optional<Conversion> operands = {}) {
    std::vector<Emulation> emulations;
    emulations.reserve(sums.size());
    for (const Summation& sum : sums) {
      emulations.push_back(
          {sum.name, stack(blocks, [&](const Block& block) {
             const GemmTerms& terms = block.terms;
             if (operands)
               return finish(terms,
                             sum.multiply(rounded(*operands, terms.scaled_as_a(terms.a)),
                                          rounded(*operands, terms.scaled_as_b(terms.b))),
                             steps);
             return finish(
                 terms,
                 gemm.has_scale_matrices() ? blockwise(terms, sum) : sum.multiply(terms.a, terms.b),
                 steps);
           })});
    }
    return emulations;
  };

  std::vector<Term> terms;
  terms.push_back({"fp32 sums", fp32, scale_of(sizes, {of_products, of_sum, of_addends}),
                   margins::wide_floor * std::max(1.0, std::sqrt(k) * margins::per_root_term),
                   emulate(wide_sums(path), DType::fp32)});
  if (gemm.has_scale_matrices()) {
    // A matrix unit that applies scales itself keeps one running sum. bf16 holds its operands.
    const bool is_exact_in_bf16 =
        scale_dtype_of(gemm.scaling) != DType::fp32 || gemm.scale_format == ScaleFormat::ue8m0;
    const Path& wider = find_path(is_exact_in_bf16 ? "bf16" : "fp32");
    for (Emulation& emulation : emulate(wide_sums(wider), DType::fp32, Conversion{DType::fp32})) {
      terms.back().emulations.push_back(
          {emulation.name + ", scaled first", std::move(emulation.values)});
    }
  }
  if (const NarrowSums sums = narrow_sums(path); !sums.sums.empty()) {
    terms.push_back(
        {"narrow sums", narrow,
         scale_of(sizes, {of_products, of_sum}, sums.smallest_normal * factor * std::sqrt(k)),
         rounding_floor(sums.epsilon, std::min(k, sums.rounded_terms)),
         emulate(sums.sums, DType::fp64)});
  }
  if (const std::vector<Conversion> roundings = operand_roundings(path); !roundings.empty()) {
    Term term{"rounded operands", narrow, scale_of(sizes, {of_products}),
              rounding_floor(format_of(path.operand).epsilon(), 2)};
    // Truncation is a bias, which adds up.
    if (path.admits(Shortcut::truncated_operands))
      term.scale = scale_of(sizes, {of_products, of_sum});
    for (const Conversion& rounding : roundings) {
      term.emulations.push_back(
          {name_of(rounding), emulate({exact_sum()}, DType::fp64, rounding)[0].values});
    }
    terms.push_back(std::move(term));
  }

  const Format& result = format_of(path.result);
  const double least = result.smallest_normal() * std::max(1.0, factor);
  if (path.admits(Shortcut::eager_steps)) {
    terms.push_back({"16-bit steps", narrow, scale_of(sizes, {of_sum, of_addends}, least),
                     rounding_floor(result.epsilon(), 3), emulate({exact_sum()}, path.result)});
  }
  if (path.admits(Shortcut::eager_steps) && gemm.scaling != Scaling::none &&
      !path.is_unquantised()) {
    // Codes have few values, so those under one scale round alike.
    terms.push_back({"dequantised operands", narrow, scale_of(sizes, {of_products, of_sum}),
                     rounding_floor(result.epsilon(), margins::shared_roundings),
                     emulate({exact_sum()}, DType::fp64, Conversion{path.result}), true});
  }
  if (path.admits(Shortcut::split_k_partials)) {
    constexpr Index slices = 32;
    const Matrix values = stack(
        blocks, [&](const Block& block) { return split_k(block.terms, slices, path.result); });
    terms.push_back({"16-bit partial sums",
                     narrow,
                     scale_of(sizes, {of_products, of_sum, of_addends}, least * std::sqrt(slices)),
                     rounding_floor(result.epsilon(), 2),
                     {{"32 slices of k", values}}});
  }
  return terms;
}

std::vector<Index> sampled_pieces(const GemmProducts& products) {
  if (products.pieces().empty())
    throw UsageError("every group is empty, which leaves nothing to judge");
  return evenly_spaced(std::ssize(products.pieces()), margins::sample_rows);
}

Expectation expect_product(const Gemm& gemm, const Path& path, const GemmProducts& products,
                           const GemmSizes& sizes, const TensorSpec& output) {
  const std::vector<Index> sampled = sampled_pieces(products);
  std::vector<Block> blocks(sampled.size());
  parallel_for(std::ssize(sampled), [&](Index i) {
    blocks[i] =
        sample_block(gemm, products, sizes, products.pieces()[sampled[i]], std::ssize(sampled));
  });
  const Sample sample = stack(blocks, [](const Block& block) { return block.elements; });
  return expect_lazily(output, rows_in(sizes.reference, gemm.n), gemm.n, sample,
                       list_terms(gemm, gemm.arithmetic(path), sizes, blocks));
}

}  // namespace

Expectations gemm_expectations(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const TensorSpec output = gemm.signature(c.path).output("c");
  const GemmProducts products(gemm, inputs);
  return {expect_product(gemm, c.path, products,
                         measure_sizes(gemm, c.path, products, output.shape), output)};
}

Expectations gemm_screen(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  // Elsewhere the time goes into reading the operands and judging the results.
  if (std::min({gemm.m, gemm.n, gemm.k}) < 256) return {};
  const TensorSpec output = gemm.signature(c.path).output("c");
  const GemmProducts products(gemm, inputs);
  const std::optional<GemmSizes> sizes = estimate_sizes(gemm, c.path, products, output);
  if (!sizes) return {};
  // So the sample, and with it every spread, is the real one. It includes the last row.
  const std::vector<Index> sampled = sampled_pieces(products);
  for (const Index place : sampled) {
    const Gemm::Piece& piece = products.pieces()[place];
    measure_rows(gemm, c.path, products, piece, sampled_rows(gemm, piece, std::ssize(sampled)),
                 *sizes);
  }
  return {expect_product(gemm, c.path, products, *sizes, output)};
}

double accumulator_bits(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const GemmProducts products(read<Gemm>(c), inputs);
  const Gemm::Piece& piece = products.pieces()[0];
  const Selection some = [](const Tensor& tensor, std::size_t axis) {
    return take(evenly_spaced(tensor.shape[axis], 2 * margins::sample_rows), tensor, axis);
  };
  const GemmTerms terms = products.terms(piece, some, some);
  const Tensor own =
      some(some(outputs["c"].with_rank(3)[piece.of_a].slice(0, piece.first_row, piece.rows), 0), 1);
  const Matrix exact = terms.result();
  const double observed = (to_matrix(own) - exact).square().sum() -
                          (rounded({own.dtype}, exact) - exact).square().sum();
  const Matrix sums =
      serial_sum(DType::tf32).multiply(terms.scaled_as_a(terms.a), terms.scaled_as_b(terms.b));
  return format_of(DType::tf32).mantissa_bits + 1 -
         (std::log2(observed / (terms.factor * (sums - terms.sum)).square().sum()) / 2);
}

}  // namespace opdiff
