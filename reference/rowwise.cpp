#include <opdiff/reference/rowwise.h>

#include <opdiff/reference/arrays.h>
#include <opdiff/reference/exponential.h>

#include <cmath>
#include <numbers>

namespace opdiff {
namespace {

Tensors norm_reference(const Norm& norm, const Tensors& inputs) {
  const NormCall call(norm, inputs);
  Tensors results;
  results.assign("y", in_pieces({norm.rows, norm.n}, [&](Index first, Index rows) {
                   return evaluated(call.finish(NormSteps(call, first, rows).normalised()));
                 }));
  if (inputs.find("residual") != nullptr) {
    results.assign("residual_out",
                   in_pieces({norm.rows, norm.n}, std::bind_front(&NormCall::input, &call)));
  }
  return results;
}

/// 1 / (1 + exp(x)), in place.
Matrix sigmoid_of_negative(Matrix x) {
  exponentiate(x.data(), x.data(), x.size(), 0, 0);
  set(x, 1 / (1 + x));
  return x;
}

}  // namespace

SoftmaxSteps::SoftmaxSteps(Matrix values)
    : x(std::move(values)),
      maxima(row_maxima(x)),
      exponentials(x.rows(), x.cols()),
      sums(x.rows()) {
  for (Index i = 0; i < sums.size(); ++i)
    sums[i] = exponentiate(&x(i, 0), &exponentials(i, 0), x.cols(), maxima[i], 0);
}

Matrix SoftmaxSteps::result(bool log) const {
  if (log) return evaluated(shifted().colwise() - Column(sums.log()));
  return evaluated(exponentials.colwise() / sums);
}

NormCall::NormCall(const Norm& norm, Tensors given)
    : inputs(std::move(given)),
      eps(norm.eps),
      centres(inputs.find("bias") != nullptr),
      weight(to_matrix(inputs["weight"]) + norm.weight_offset),
      bias(centres ? to_matrix(inputs["bias"]) : Matrix::Zero(1, weight.cols())) {}

Matrix NormCall::input(Index first_row, Index rows) const {
  Matrix x = rows_of(inputs["x"], first_row, rows);
  if (const Tensor* residual = inputs.find("residual"))
    set(x, x + rows_of(*residual, first_row, rows));
  return x;
}

NormSteps::NormSteps(const NormCall& call, Index first_row, Index rows)
    : input(call.input(first_row, rows)),
      means(call.centres ? row_means(input) : Column::Zero(rows)),
      variances(row_means(centred().square())),
      inverse_roots(1 / (variances + call.eps).sqrt()) {}

GluSteps::GluSteps(const Glu& glu, const Tensors& inputs, Index first_row, Index rows)
    : gate(rows_of(inputs["gate"], first_row, rows)), up(rows_of(inputs["up"], first_row, rows)) {
  if (const std::optional<double> limit = glu.limit) {
    set(gate, gate.unaryExpr([most = *limit](double x) { return x > most ? most : x; }));
    set(up, up.unaryExpr([most = *limit](double x) {
      return std::abs(x) > most ? std::copysign(most, x) : x;
    }));
  }
  gatings = gating(glu.activation, gate);
}

Matrix sigmoid(const Matrix& x) { return sigmoid_of_negative(evaluated(-x)); }

Matrix gating(Activation activation, const Matrix& x) {
  if (activation == Activation::silu) return sigmoid(x);
  if (activation == Activation::gelu)
    return x.unaryExpr([](double value) { return std::erfc(-value / std::numbers::sqrt2) / 2; });
  // (1 + tanh t) / 2 is sigmoid(2t), which does not cancel.
  return sigmoid_of_negative(
      evaluated(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x.cube())));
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
  results.assign("y", in_pieces({glu.rows, glu.n}, [&](Index first, Index rows) {
                   return evaluated(GluSteps(glu, inputs, first, rows).result());
                 }));
  return results;
}

}  // namespace opdiff
