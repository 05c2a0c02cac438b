#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

/// Keeps some of the indices on one axis of a tensor.
using Selection = std::function<Tensor(const Tensor&, std::size_t axis)>;

/// What follows a sum: c = factor * sum + previous + bias.
struct GemmEpilogue {
  double factor;    ///< alpha, times the scales of whole tensors
  Matrix previous;  ///< beta times what c held
  Matrix bias;      ///< one row
};

/// Some rows and columns of one product, term by term.
struct GemmTerms : GemmEpilogue {
  Matrix a;  ///< before its scales
  Matrix b;
  Matrix a_scales;  ///< [rows, blocks of k]; empty unless the scales are matrices
  Matrix b_scales;  ///< [blocks of k, columns]
  Index depth;      ///< of those blocks
  Matrix sum;       ///< a b, both scaled

  /// Values in the shape of a, or of b, times its scales.
  [[nodiscard]] Matrix scaled_as_a(const Matrix& values) const;
  [[nodiscard]] Matrix scaled_as_b(const Matrix& values) const;
  [[nodiscard]] Matrix result() const;
};

/// One operand's part in some of the terms of a block.
struct OperandSlice {
  Matrix values;  ///< before its scales
  Matrix scales;  ///< one for each value; empty unless the scales are matrices
  bool is_transposed = false;
};

/// c += a b, with their scales, and the sums in chains of that precision.
void add_product(const OperandSlice& a, const OperandSlice& b, DType precision,
                 const Eigen::Ref<Matrix>& c);

/// Rows and columns of one product that are worked on together.
struct GemmBlock {
  Gemm::Piece rows;
  Index first_column;
  Index columns;
  Index depth;  ///< the terms to take at once

  /// Its place in a contiguous fp64 tensor of the result's shape.
  [[nodiscard]] Eigen::Map<Matrix, 0, Eigen::OuterStride<>> in(const Tensor& all) const;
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

  /// Covers all of the pieces, on any thread.
  void for_each_block(const std::function<void(const GemmBlock&)>& visit) const;
  /// Goes along k. Neither operand is ever held whole in fp64.
  void for_each_slice(const GemmBlock& block,
                      const std::function<void(OperandSlice& a, OperandSlice& b)>& visit) const;
  /// `previous` is empty if c has no addends.
  [[nodiscard]] GemmEpilogue epilogue(const GemmBlock& block) const;
  [[nodiscard]] bool has_addends() const { return gemm_.beta != 0 || gemm_.bias; }

 private:
  /// The piece's rows of a tensor that has those of a, and its matrix of one that goes with b.
  [[nodiscard]] Tensor like_a(std::string_view name, const Gemm::Piece& piece) const;
  [[nodiscard]] Tensor like_b(std::string_view name, const Gemm::Piece& piece) const;
  [[nodiscard]] GemmEpilogue epilogue(const Gemm::Piece& piece, const Selection& rows,
                                      const Selection& columns, Index height, Index width) const;

  Gemm gemm_;
  Tensors inputs_;  ///< with FP4 unpacked, and a b_scale for every column
  std::vector<Gemm::Piece> pieces_;
  double factor_;
};

/// Turns a block's sums into its results.
void finish_block(const GemmEpilogue& epilogue, const Eigen::Ref<Matrix>& sums);

/// The result in fp64.
Tensors gemm_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
