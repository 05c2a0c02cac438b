#include <opdiff/reference/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

#include <algorithm>

namespace opdiff {

Matrix GemmTerms::scaled_as_a(Matrix values) const {
  for (Index block = 0; block < a_scales.cols(); ++block) {
    values.middleCols(block * depth, std::min(depth, values.cols() - (block * depth))).colwise() *=
        a_scales.col(block);
  }
  return values;
}

Matrix GemmTerms::scaled_as_b(Matrix values) const {
  for (Index t = 0; t < values.rows() && b_scales.size() > 0; ++t)
    values.row(t) *= b_scales.row(t / depth);
  return values;
}

Matrix GemmTerms::result() const { return (factor * sum + previous).rowwise() + bias.row(0); }

GemmProducts::GemmProducts(const Gemm& gemm, Tensors inputs)
    : gemm_(gemm), inputs_(std::move(inputs)), pieces_(gemm.pieces(inputs_)) {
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

GemmTerms GemmProducts::terms(const Gemm::Piece& piece, const Selection& rows,
                              const Selection& columns) const {
  const auto like_a = [&](std::string_view name) {
    return rows(inputs_[name].with_rank(3)[piece.of_a].slice(0, piece.first_row, piece.rows), 0);
  };
  const auto like_b = [&](std::string_view name) {
    return columns(inputs_[name].with_rank(3)[piece.of_b], 1);
  };
  GemmTerms terms{.a = to_matrix(like_a("a")),
                  .b = to_matrix(like_b("b")),
                  .depth = gemm_.scale_depth(),
                  .factor = gemm_.alpha};
  terms.previous = gemm_.beta != 0 ? Matrix(gemm_.beta * to_matrix(columns(like_a("c"), 1)))
                                   : Matrix::Zero(terms.a.rows(), terms.b.cols());
  terms.bias =
      gemm_.bias ? to_matrix(columns(inputs_["bias"], 0)) : Matrix::Zero(1, terms.b.cols());
  if (gemm_.has_scale_matrices()) {
    terms.a_scales = to_matrix(like_a("a_scale"));
    terms.b_scales = to_matrix(like_b("b_scale"));
    terms.sum = multiply(terms.scaled_as_a(terms.a), terms.scaled_as_b(terms.b));
  } else {
    terms.sum = multiply(terms.a, terms.b);
  }
  if (gemm_.scaling == Scaling::tensor)
    terms.factor *= read_values(inputs_["a_scale"])[0] * read_values(inputs_["b_scale"])[0];
  return terms;
}

Tensor GemmProducts::blank_result(const Shape& shape) const {
  Tensor result = Tensor::empty(DType::fp64, shape);
  if (gemm_.groups) clear(result);
  return result;
}

void GemmProducts::for_each_block(
    const std::function<void(GemmTerms, const BlockOf&)>& visit) const {
  constexpr Index thin = 64;
  const Index most = std::max<Index>(32, (1 << 16) / gemm_.k);
  const auto range = [](Index first, Index count) -> Selection {
    return [=](const Tensor& tensor, std::size_t axis) {
      return tensor.slice(axis, first, std::min(count, tensor.shape[axis] - first));
    };
  };
  parallel_for(std::ssize(pieces_), [&](Index place) {
    const Gemm::Piece& piece = pieces_[place];
    const Index height = gemm_.n <= thin && piece.rows > gemm_.n ? most : piece.rows;
    const Index width = piece.rows <= thin && piece.rows <= gemm_.n ? most : gemm_.n;
    const Index across = ceil_div(gemm_.n, width);
    parallel_for(ceil_div(piece.rows, height) * across, [&](Index block) {
      const Selection rows = range(block / across * height, height);
      const Selection columns = range(block % across * width, width);
      visit(terms(piece, rows, columns), [&](const Tensor& all) -> BlockOf::result_type {
        const Tensor own =
            columns(rows(all.with_rank(3)[piece.of_a].slice(0, piece.first_row, piece.rows), 0), 1);
        return {own.as<double>(), own.shape[0], own.shape[1], gemm_.n};
      });
    });
  });
}

Tensors gemm_reference(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const GemmProducts products(gemm, inputs);
  const Tensor result = products.blank_result(gemm.signature(c.path).output("c").shape);
  products.for_each_block([&](const GemmTerms& terms, const GemmProducts::BlockOf& own) {
    own(result) = terms.result();
  });
  Tensors results;
  results.assign("c", result);
  return results;
}

}  // namespace opdiff
