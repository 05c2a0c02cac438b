#pragma once

#include <opdiff/core/tensor.h>
#include <opdiff/targets/target.h>

#include <ggml-cpp.h>

namespace opdiff::ggml {

/// A ggml graph of one operation, over memory that opdiff owns.
class Graph {
 public:
  Graph();

  [[nodiscard]] ggml_context* context() const { return context_.get(); }

  /// The same elements, with the axes reversed as ggml orders them.
  [[nodiscard]] ggml_tensor* wrap(const Tensor& tensor) const;

  /// Computes `node` straight into `result`, which has its axes in opdiff's order.
  void compute(ggml_tensor* node, const Tensor& result) const;

 private:
  ggml_context_ptr context_;
};

/// Softmax, the norms and gated activations.
void add_row_kernels(std::vector<Kernel>& kernels);

}  // namespace opdiff::ggml
