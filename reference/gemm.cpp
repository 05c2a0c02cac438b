#include <opdiff/reference/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

namespace opdiff {

Matrix GemmTerms::result() const { return (factor * sum + previous).rowwise() + bias.row(0); }

GemmTerms gemm_terms(const Gemm& gemm, const Tensors& inputs, Index batch) {
  const auto matrix = [&](std::string_view name) {
    return to_matrix(inputs[name].with_rank(3)[batch]);
  };
  GemmTerms terms{
      .a = matrix("a"),
      .b = matrix("b"),
      .factor = gemm.alpha,
      .previous = gemm.beta != 0 ? Matrix(gemm.beta * matrix("c")) : Matrix::Zero(gemm.m, gemm.n),
      .bias = gemm.bias ? to_matrix(inputs["bias"]) : Matrix::Zero(1, gemm.n)};
  terms.sum = multiply(terms.a, terms.b);
  if (gemm.scaling == Scaling::tensor) {
    terms.factor *= read_values(inputs["a_scale"])[0] * read_values(inputs["b_scale"])[0];
  }
  return terms;
}

Tensors gemm_reference(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const Tensor result = Tensor::empty(DType::fp64, gemm.signature(c.path).output("c").shape);
  parallel_for(gemm.batches(), [&](Index batch) {
    as_matrix(result.with_rank(3)[batch]) = gemm_terms(gemm, inputs, batch).result();
  });
  Tensors results;
  results.assign("c", result);
  return results;
}

}  // namespace opdiff
