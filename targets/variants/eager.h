#pragma once

#include <opdiff/targets/variants/specimen.h>

namespace opdiff::variants {

/// An operator as PyTorch's eager mode computes it: fused where PyTorch has a function for it, and
/// otherwise with each step's result in the inputs' format.
void compute_eagerly(const Case& c, const Tensors& inputs, const Tensors& outputs);

inline bool has_matrix_product(const Case& c) {
  return c.op == Gemm::name || c.op == Attention::name;
}

}  // namespace opdiff::variants
