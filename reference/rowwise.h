// The row operators in fp64, each as the steps that its tolerance is built from.
#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/rowwise.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

struct SoftmaxSteps {
  Column maxima;
  Matrix shifted;  ///< x - max
  Matrix exponentials;
  Column sums;

  explicit SoftmaxSteps(Matrix x);
  [[nodiscard]] Matrix result(bool log) const;
};

/// Of both norms. RMSNorm takes its mean to be 0.
struct NormSteps {
  Matrix input;  ///< x, or x + residual
  Column means;
  Matrix centred;
  Column inverse_roots;
  Matrix weight;  ///< one row
  Matrix bias;    ///< the same

  NormSteps(const Norm& norm, const Tensors& inputs, Index first_row, Index rows);
  [[nodiscard]] Matrix normalised() const { return centred.colwise() * inverse_roots; }
  /// Applies the weight and the bias.
  [[nodiscard]] Matrix finish(const Matrix& normalised) const;
};

/// With the limit applied.
struct GluOperands {
  Matrix gate;
  Matrix up;

  GluOperands(const Glu& glu, const Tensors& inputs, Index first_row, Index rows);
};

Matrix sigmoid(const Matrix& x);
/// What an activation multiplies x by.
Matrix gating(Activation activation, const Matrix& x);

/// A contiguous fp64 matrix, made by `make(first_row, rows)` a few rows at a time, on all threads.
Tensor in_pieces(const Shape& shape, const std::function<Matrix(Index, Index)>& make);
Matrix rows_of(const Tensor& tensor, Index first_row, Index rows);

Tensors softmax_reference(const Case& c, const Tensors& inputs);
Tensors rmsnorm_reference(const Case& c, const Tensors& inputs);
Tensors layernorm_reference(const Case& c, const Tensors& inputs);
Tensors glu_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
