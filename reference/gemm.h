#pragma once

#include <opdiff/ops/gemm.h>
#include <opdiff/reference/matrix.h>

namespace opdiff {

/// One matrix of a batch, term by term: c = factor * sum + previous + bias.
struct GemmTerms {
  Matrix a;
  Matrix b;
  Matrix sum;       ///< a b
  double factor;    ///< alpha times the scales
  Matrix previous;  ///< beta times what c held
  Matrix bias;      ///< one row

  [[nodiscard]] Matrix result() const;
};

GemmTerms gemm_terms(const Gemm& gemm, const Tensors& inputs, Index batch);

/// The result in fp64.
Tensors gemm_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
