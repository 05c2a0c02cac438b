#include <opdiff/reference/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/arrays.h>

#include <algorithm>
#include <array>

namespace opdiff {
namespace {

/// The scale of each of `count` terms from `first` on, along the rows of [any, blocks of k].
Matrix spread_along(const Matrix& scales, Index depth, Index first, Index count) {
  Matrix all(scales.rows(), count);
  for (Index t = 0; t < count;) {
    const Index run = std::min(count - t, depth - ((first + t) % depth));
    all.middleCols(t, run).colwise() = scales.col(((first + t) / depth) - (first / depth));
    t += run;
  }
  return all;
}

/// The same down the columns of [blocks of k, any].
Matrix spread_down(const Matrix& scales, Index depth, Index first, Index count) {
  Matrix all(count, scales.cols());
  for (Index t = 0; t < count; ++t)
    all.row(t) = scales.row(((first + t) / depth) - (first / depth));
  return all;
}

Selection range(Index first, Index count) {
  return [=](const Tensor& tensor, std::size_t axis) { return tensor.slice(axis, first, count); };
}

}  // namespace

Matrix GemmTerms::scaled_as_a(const Matrix& values) const {
  if (a_scales.size() == 0) return values;
  return values * spread_along(a_scales, depth, 0, values.cols());
}

Matrix GemmTerms::scaled_as_b(const Matrix& values) const {
  if (b_scales.size() == 0) return values;
  return values * spread_down(b_scales, depth, 0, values.rows());
}

Matrix GemmTerms::result() const { return (factor * sum + previous).rowwise() + bias.row(0); }

void add_product(const OperandSlice& a, const OperandSlice& b, DType precision,
                 const Eigen::Ref<Matrix>& c) {
  const auto add = [&](const Matrix& left, const Matrix& right) {
    multiply_add(left, Panels(b.is_transposed ? transposed(right) : strided(right), precision), c);
  };
  if (a.scales.size() == 0) {
    add(a.values, b.values);
  } else {
    add(evaluated(a.values * a.scales), evaluated(b.values * b.scales));
  }
}

Eigen::Map<Matrix, 0, Eigen::OuterStride<>> GemmBlock::in(const Tensor& all) const {
  const Tensor own = all.with_rank(3)[rows.of_a].slice(0, rows.first_row, rows.rows);
  return {own.as<double>() + first_column, rows.rows, columns, all.shape.back()};
}

GemmProducts::GemmProducts(const Gemm& gemm, Tensors inputs)
    : gemm_(gemm), inputs_(std::move(inputs)), pieces_(gemm.pieces(inputs_)), factor_(gemm.alpha) {
  if (gemm.scaling == Scaling::tensor)
    factor_ *= read_values(inputs_["a_scale"])[0] * read_values(inputs_["b_scale"])[0];
  if (inputs_["a"].dtype == DType::uint8) {
    inputs_.assign("a", unpack_fp4(inputs_["a"].with_rank(3), 2));
    inputs_.assign("b", unpack_fp4(inputs_["b"].with_rank(3), 1));
  }
  if (gemm.scale_width() > 1) {
    std::vector<Index> blocks(gemm.n);
    for (Index j = 0; j < gemm.n; ++j) blocks[j] = j / gemm.scale_width();
    inputs_.assign("b_scale", take(blocks, inputs_["b_scale"].with_rank(3), 2));
  }
}

Tensor GemmProducts::like_a(std::string_view name, const Gemm::Piece& piece) const {
  return inputs_[name].with_rank(3)[piece.of_a].slice(0, piece.first_row, piece.rows);
}

Tensor GemmProducts::like_b(std::string_view name, const Gemm::Piece& piece) const {
  return inputs_[name].with_rank(3)[piece.of_b];
}

GemmEpilogue GemmProducts::epilogue(const Gemm::Piece& piece, const Selection& rows,
                                    const Selection& columns, Index height, Index width) const {
  return {factor_,
          gemm_.beta != 0 ? Matrix(gemm_.beta * to_matrix(columns(rows(like_a("c", piece), 0), 1)))
                          : Matrix::Zero(height, width),
          gemm_.bias ? to_matrix(columns(inputs_["bias"], 0)) : Matrix::Zero(1, width)};
}

GemmEpilogue GemmProducts::epilogue(const GemmBlock& block) const {
  if (!has_addends()) return {factor_};
  return epilogue(block.rows, range(0, block.rows.rows), range(block.first_column, block.columns),
                  block.rows.rows, block.columns);
}

GemmTerms GemmProducts::terms(const Gemm::Piece& piece, const Selection& rows,
                              const Selection& columns) const {
  Matrix a = to_matrix(rows(like_a("a", piece), 0));
  Matrix b = to_matrix(columns(like_b("b", piece), 1));
  GemmTerms terms{epilogue(piece, rows, columns, a.rows(), b.cols()), std::move(a), std::move(b)};
  terms.depth = gemm_.scale_depth();
  if (gemm_.has_scale_matrices()) {
    terms.a_scales = to_matrix(rows(like_a("a_scale", piece), 0));
    terms.b_scales = to_matrix(columns(like_b("b_scale", piece), 1));
    terms.sum = multiply(terms.scaled_as_a(terms.a), terms.scaled_as_b(terms.b));
  } else {
    terms.sum = multiply(terms.a, terms.b);
  }
  return terms;
}

Tensor GemmProducts::blank_result(const Shape& shape) const {
  Tensor result = Tensor::empty(DType::fp64, shape);
  if (gemm_.groups) clear(result);
  return result;
}

void GemmProducts::for_each_block(const std::function<void(const GemmBlock&)>& visit) const {
  parallel_for(std::ssize(pieces_), [&](Index place) {
    const Gemm::Piece& piece = pieces_[place];
    // The long operand of a thin product is read in long runs, a little at a time.
    constexpr Index thin = 32;
    using Extents = std::array<Index, 3>;
    Extents extents = {1024, 512, Panels::chain};
    if (piece.rows * gemm_.n < 4 * extents[0] * extents[1]) extents = {256, 256, Panels::chain};
    if (gemm_.n <= thin) extents = {96, thin, 2 * Panels::chain};
    if (piece.rows <= thin && piece.rows <= gemm_.n)
      extents =
          like_b("b", piece).strides[1] == 1 ? Extents{thin, 512, 32} : Extents{thin, 32, 512};
    const Index height = ceil_div(piece.rows, ceil_div(piece.rows, extents[0]));
    const Index width = extents[1];
    const Index across = ceil_div(gemm_.n, width);
    parallel_for(ceil_div(piece.rows, height) * across, [&](Index index) {
      const Index top = index / across * height;
      const Index left = index % across * width;
      GemmBlock block{piece, left, std::min(width, gemm_.n - left), extents[2]};
      block.rows.first_row += top;
      block.rows.rows = std::min(height, piece.rows - top);
      visit(block);
    });
  });
}

void GemmProducts::for_each_slice(
    const GemmBlock& block,
    const std::function<void(OperandSlice& a, OperandSlice& b)>& visit) const {
  const auto columns_of = [&](std::string_view name) {
    return like_b(name, block.rows).slice(1, block.first_column, block.columns);
  };
  const Tensor left = like_a("a", block.rows);
  const Tensor right = columns_of("b");
  OperandSlice a;
  OperandSlice b{.is_transposed = right.strides[0] == 1 && right.strides[1] != 1};
  const auto read = [](const Tensor& tensor, Matrix& values) {
    values.resize(tensor.shape[0], tensor.shape[1]);
    read_values(tensor, values.data());
  };
  for (Index first = 0; first < gemm_.k; first += block.depth) {
    const Index count = std::min(block.depth, gemm_.k - first);
    read(left.slice(1, first, count), a.values);
    read(right.slice(0, first, count).swap_axes(0, b.is_transposed ? 1 : 0), b.values);
    if (gemm_.has_scale_matrices()) {
      const Index depth = gemm_.scale_depth();
      const Selection blocks =
          range(first / depth, ceil_div(first + count, depth) - (first / depth));
      const Matrix of_b = to_matrix(blocks(columns_of("b_scale"), 0));
      a.scales =
          spread_along(to_matrix(blocks(like_a("a_scale", block.rows), 1)), depth, first, count);
      b.scales = b.is_transposed ? spread_along(of_b.transpose(), depth, first, count)
                                 : spread_down(of_b, depth, first, count);
    }
    visit(a, b);
  }
}

void finish_block(const GemmEpilogue& epilogue, const Eigen::Ref<Matrix>& sums) {
  if (epilogue.previous.size() > 0) {
    set(sums, (epilogue.factor * sums + epilogue.previous).rowwise() + epilogue.bias.row(0));
  } else if (epilogue.factor != 1) {
    set(sums, epilogue.factor * sums + 0.0);
  }
}

Tensors gemm_reference(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const GemmProducts products(gemm, inputs);
  const Tensor result = products.blank_result(gemm.signature(c.path).output("c").shape);
  products.for_each_block([&](const GemmBlock& block) {
    auto sums = block.in(result);
    sums.setZero();
    products.for_each_slice(block, [&](const OperandSlice& a, const OperandSlice& b) {
      add_product(a, b, DType::fp64, sums);
    });
    finish_block(products.epilogue(block), sums);
  });
  Tensors results;
  results.assign("c", result);
  return results;
}

}  // namespace opdiff
