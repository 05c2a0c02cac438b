#include <opdiff/reference/gemm.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

#include <algorithm>

namespace opdiff {

Matrix GemmTerms::result() const { return (factor * sum + previous).rowwise() + bias.row(0); }

GemmTerms gemm_terms(const Gemm& gemm, const Tensors& inputs, Index batch, const Selection& rows,
                     const Selection& columns) {
  const auto matrix = [&](std::string_view name) { return inputs[name].with_rank(3)[batch]; };
  GemmTerms terms{.a = to_matrix(rows(matrix("a"), 0)),
                  .b = to_matrix(columns(matrix("b"), 1)),
                  .factor = gemm.alpha};
  terms.previous = gemm.beta != 0 ? Matrix(gemm.beta * to_matrix(columns(rows(matrix("c"), 0), 1)))
                                  : Matrix::Zero(terms.a.rows(), terms.b.cols());
  terms.bias = gemm.bias ? to_matrix(columns(inputs["bias"], 0)) : Matrix::Zero(1, terms.b.cols());
  terms.sum = multiply(terms.a, terms.b);
  if (gemm.scaling == Scaling::tensor) {
    terms.factor *= read_values(inputs["a_scale"])[0] * read_values(inputs["b_scale"])[0];
  }
  return terms;
}

void for_each_block(const Gemm& gemm, const Tensors& inputs,
                    const std::function<void(GemmTerms, const BlockOf&)>& visit) {
  constexpr Index thin = 64;
  const Index piece = std::max<Index>(32, (1 << 16) / gemm.k);
  const Index height = gemm.n <= thin && gemm.m > gemm.n ? piece : gemm.m;
  const Index width = gemm.m <= thin && gemm.m <= gemm.n ? piece : gemm.n;
  const Shape blocks = {gemm.batches(), ceil_div(gemm.m, height), ceil_div(gemm.n, width)};
  parallel_for(element_count(blocks), [&](Index block) {
    const Shape place = unflatten(block, blocks);
    const auto range = [](Index first, Index most) -> Selection {
      return [=](const Tensor& tensor, std::size_t axis) {
        return tensor.slice(axis, first, std::min(most, tensor.shape[axis] - first));
      };
    };
    const Selection rows = range(place[1] * height, height);
    const Selection columns = range(place[2] * width, width);
    visit(gemm_terms(gemm, inputs, place[0], rows, columns),
          [&](const Tensor& all) -> BlockOf::result_type {
            const Tensor own = columns(rows(all.with_rank(3)[place[0]], 0), 1);
            return {own.as<double>(), own.shape[0], own.shape[1], gemm.n};
          });
  });
}

Tensors gemm_reference(const Case& c, const Tensors& inputs) {
  const auto gemm = read<Gemm>(c);
  const Tensor result = Tensor::empty(DType::fp64, gemm.signature(c.path).output("c").shape);
  for_each_block(gemm, inputs,
                 [&](const GemmTerms& terms, const BlockOf& own) { own(result) = terms.result(); });
  Tensors results;
  results.assign("c", result);
  return results;
}

}  // namespace opdiff
