#include <opdiff/reference/rowwise.h>

#include <opdiff/core/threads.h>
#include <opdiff/reference/exponential.h>

#include <cmath>
#include <numbers>

namespace opdiff {
namespace {

Tensors norm_reference(const Norm& norm, const Tensors& inputs) {
  Tensors results;
  results.assign("y", in_pieces({norm.rows, norm.n}, [&](Index first, Index rows) {
                   const NormSteps steps(norm, inputs, first, rows);
                   return steps.finish(steps.normalised());
                 }));
  if (const Tensor* residual = inputs.find("residual")) {
    results.assign("residual_out",
                   in_pieces({norm.rows, norm.n}, [&](Index first, Index rows) -> Matrix {
                     return rows_of(inputs["x"], first, rows) + rows_of(*residual, first, rows);
                   }));
  }
  return results;
}

}  // namespace

Tensor in_pieces(const Shape& shape, const std::function<Matrix(Index, Index)>& make) {
  Tensor result = Tensor::empty(DType::fp64, shape);
  parallel_ranges(shape[0], ceil_div(8192, shape[1]), [&](Index first, Index rows) {
    as_matrix(result).middleRows(first, rows) = make(first, rows);
  });
  return result;
}

Matrix rows_of(const Tensor& tensor, Index first_row, Index rows) {
  return to_matrix(tensor.slice(0, first_row, rows));
}

SoftmaxSteps::SoftmaxSteps(Matrix x) : maxima(x.rowwise().maxCoeff()), shifted(std::move(x)) {
  shifted.colwise() -= maxima;
  exponentials = shifted;
  sums.resize(shifted.rows());
  for (Index i = 0; i < sums.size(); ++i)
    sums[i] = exponentiate(&exponentials(i, 0), shifted.cols(), 0, 0);
}

Matrix SoftmaxSteps::result(bool log) const {
  if (log) return shifted.colwise() - Column(sums.log());
  return exponentials.colwise() / sums;
}

NormSteps::NormSteps(const Norm& norm, const Tensors& inputs, Index first_row, Index rows)
    : input(rows_of(inputs["x"], first_row, rows)),
      means(Column::Zero(rows)),
      weight(to_matrix(inputs["weight"]) + norm.weight_offset),
      bias(Matrix::Zero(1, weight.cols())) {
  if (const Tensor* residual = inputs.find("residual"))
    input += rows_of(*residual, first_row, rows);
  if (const Tensor* given = inputs.find("bias")) {
    bias = to_matrix(*given);
    means = input.rowwise().mean();
  }
  centred = input.colwise() - means;
  inverse_roots = 1 / (centred.square().rowwise().mean() + norm.eps).sqrt();
}

Matrix NormSteps::finish(const Matrix& normalised) const {
  return (normalised.rowwise() * weight.row(0)).rowwise() + bias.row(0);
}

GluOperands::GluOperands(const Glu& glu, const Tensors& inputs, Index first_row, Index rows)
    : gate(rows_of(inputs["gate"], first_row, rows)), up(rows_of(inputs["up"], first_row, rows)) {
  if (!glu.limit) return;
  const double limit = *glu.limit;
  gate = (gate > limit).select(limit, gate);
  up = (up.abs() > limit).select(limit * up.sign(), up);
}

Matrix sigmoid(const Matrix& x) {
  Matrix result = -x;
  exponentiate(result.data(), result.size(), 0, 0);
  result = 1 / (1 + result);
  return result;
}

Matrix gating(Activation activation, const Matrix& x) {
  if (activation == Activation::silu) return sigmoid(x);
  if (activation == Activation::gelu)
    return x.unaryExpr([](double value) { return std::erfc(-value / std::numbers::sqrt2) / 2; });
  // (1 + tanh t) / 2 is sigmoid(2t), which does not cancel.
  return sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x.cube()));
}

Tensors softmax_reference(const Case& c, const Tensors& inputs) {
  const auto softmax = read<Softmax>(c);
  Tensors results;
  results.assign("y", in_pieces({softmax.rows, softmax.n}, [&](Index first, Index rows) {
                   return SoftmaxSteps(rows_of(inputs["x"], first, rows)).result(softmax.log);
                 }));
  return results;
}

Tensors rmsnorm_reference(const Case& c, const Tensors& inputs) {
  return norm_reference(read<RmsNorm>(c), inputs);
}

Tensors layernorm_reference(const Case& c, const Tensors& inputs) {
  return norm_reference(read<LayerNorm>(c), inputs);
}

Tensors glu_reference(const Case& c, const Tensors& inputs) {
  const auto glu = read<Glu>(c);
  Tensors results;
  results.assign("y", in_pieces({glu.rows, glu.n}, [&](Index first, Index rows) -> Matrix {
                   const GluOperands operands(glu, inputs, first, rows);
                   return operands.gate * gating(glu.activation, operands.gate) * operands.up;
                 }));
  return results;
}

}  // namespace opdiff
