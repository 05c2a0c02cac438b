#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

/// Keeps some of the indices on one axis of a tensor.
using Selection = std::function<Tensor(const Tensor&, std::size_t axis)>;

/// Some rows and columns of one product, term by term: c = factor * sum + previous + bias.
struct GemmTerms {
  Matrix a;  ///< before its scales
  Matrix b;
  Matrix a_scales;  ///< [rows, blocks of k]; empty unless the scales are matrices
  Matrix b_scales;  ///< [blocks of k, columns]
  Index depth;      ///< of those blocks
  Matrix sum;       ///< a b, both scaled
  double factor;    ///< alpha, times the scales of whole tensors
  Matrix previous;  ///< beta times what c held
  Matrix bias;      ///< one row

  /// Values in the shape of a, or of b, times its scales.
  [[nodiscard]] Matrix scaled_as_a(Matrix values) const;
  [[nodiscard]] Matrix scaled_as_b(Matrix values) const;
  [[nodiscard]] Matrix result() const;
};

/// The products of one call: a batch's, or the groups'.
class GemmProducts {
 public:
  GemmProducts(const Gemm& gemm, Tensors inputs);

  [[nodiscard]] const std::vector<Gemm::Piece>& pieces() const { return pieces_; }
  /// `rows` selects among the piece's own.
  [[nodiscard]] GemmTerms terms(const Gemm::Piece& piece, const Selection& rows,
                                const Selection& columns) const;
  /// A contiguous fp64 tensor of the result's shape, with zeros in the rows that no piece has.
  [[nodiscard]] Tensor blank_result(const Shape& shape) const;

  /// Gives one block of such a tensor.
  using BlockOf = std::function<Eigen::Map<Matrix, 0, Eigen::OuterStride<>>(const Tensor&)>;
  /// Visits all of the pieces, on any thread. The long operand of a thin product is taken a block
  /// at a time, which stays in the cache.
  void for_each_block(const std::function<void(GemmTerms, const BlockOf&)>& visit) const;

 private:
  Gemm gemm_;
  Tensors inputs_;  ///< with FP4 unpacked, and a b_scale for every column
  std::vector<Gemm::Piece> pieces_;
};

/// The result in fp64.
Tensors gemm_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
