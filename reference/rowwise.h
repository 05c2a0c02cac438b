// The row operators in fp64, each as the steps that its tolerance is built from.
#pragma once

#include <opdiff/ops/case.h>
#include <opdiff/ops/rowwise.h>
#include <opdiff/reference/matrix.h>

namespace opdiff {

struct SoftmaxSteps {
  Matrix x;
  Column maxima;
  Matrix exponentials;  ///< of `shifted`
  Column sums;

  explicit SoftmaxSteps(Matrix values);
  [[nodiscard]] auto shifted() const { return x.colwise() - maxima; }
  [[nodiscard]] Matrix result(bool log) const;
};

/// Of both norms, with the weight and the bias read. RMSNorm takes its mean to be 0.
struct NormCall {
  Tensors inputs;
  double eps;
  bool centres;
  Matrix weight;  ///< one row
  Matrix bias;    ///< the same

  NormCall(const Norm& norm, Tensors given);
  /// x, or x + residual
  [[nodiscard]] Matrix input(Index first_row, Index rows) const;
  /// Applies the weight and the bias, as an expression.
  template <class Expression>
  [[nodiscard]] auto finish(const Expression& normalised) const {
    return (normalised.rowwise() * weight.row(0)).rowwise() + bias.row(0);
  }
};

struct NormSteps {
  Matrix input;
  Column means;
  Column variances;
  Column inverse_roots;

  NormSteps(const NormCall& call, Index first_row, Index rows);
  [[nodiscard]] auto centred() const { return input.colwise() - means; }
  [[nodiscard]] auto normalised() const { return centred().colwise() * inverse_roots; }
};

struct GluSteps {
  Matrix gate;  ///< with the limit applied, as `up` is
  Matrix up;
  Matrix gatings;

  GluSteps(const Glu& glu, const Tensors& inputs, Index first_row, Index rows);
  [[nodiscard]] auto result() const { return gate * gatings * up; }
};

Matrix sigmoid(const Matrix& x);
/// What an activation multiplies x by.
Matrix gating(Activation activation, const Matrix& x);

Tensors softmax_reference(const Case& c, const Tensors& inputs);
Tensors rmsnorm_reference(const Case& c, const Tensors& inputs);
Tensors layernorm_reference(const Case& c, const Tensors& inputs);
Tensors glu_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
