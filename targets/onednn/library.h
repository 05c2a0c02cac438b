// What oneDNN's kernels share.
#pragma once

#include <opdiff/targets/timer.h>

#include <oneapi/dnnl/dnnl.hpp>

#include <unordered_map>

namespace opdiff::onednn {

using Type = dnnl::memory::data_type;

inline const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

inline Type type_of(DType dtype) {
  if (dtype == DType::bf16) return Type::bf16;
  return dtype == DType::fp16 ? Type::f16 : Type::f32;
}

inline dnnl::memory wrap(const Tensor& tensor) {
  return {{tensor.shape, type_of(tensor.dtype), tensor.strides}, engine(), tensor.data};
}

using Arguments = std::unordered_map<int, dnnl::memory>;

inline void execute(const dnnl::primitive& primitive, const Arguments& arguments) {
  dnnl::stream stream(engine());
  const Timed timed;
  primitive.execute(stream, arguments);
  stream.wait();
}

/// Softmax, layer normalisation and gated activations.
void add_row_kernels(std::vector<Kernel>& kernels);

}  // namespace opdiff::onednn
