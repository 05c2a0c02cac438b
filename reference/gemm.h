#pragma once

#include <opdiff/ops/gemm.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

/// Some rows and columns of one matrix of a batch, term by term: c = factor * sum + previous +
/// bias.
struct GemmTerms {
  Matrix a;
  Matrix b;
  Matrix sum;       ///< a b
  double factor;    ///< alpha times the scales
  Matrix previous;  ///< beta times what c held
  Matrix bias;      ///< one row

  [[nodiscard]] Matrix result() const;
};

/// Keeps some of the indices on one axis of a tensor.
using Selection = std::function<Tensor(const Tensor&, std::size_t axis)>;

GemmTerms gemm_terms(const Gemm& gemm, const Tensors& inputs, Index batch, const Selection& rows,
                     const Selection& columns);

/// Gives one block of a contiguous fp64 tensor that has the result's shape.
using BlockOf = std::function<Eigen::Map<Matrix, 0, Eigen::OuterStride<>>(const Tensor&)>;

/// Visits all of the result, on any thread. The long operand of a thin product is taken a block at
/// a time, which stays in the cache.
void for_each_block(const Gemm& gemm, const Tensors& inputs,
                    const std::function<void(GemmTerms, const BlockOf&)>& visit);

/// The result in fp64.
Tensors gemm_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
