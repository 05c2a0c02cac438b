#include <opdiff/targets/ggml/graph.h>

#include <opdiff/core/threads.h>
#include <opdiff/targets/timer.h>

#include <ggml-cpu.h>

#include <stdexcept>

namespace opdiff::ggml {
namespace {

constexpr std::size_t most_nodes = 8;

ggml_type type_of(DType dtype) {
  if (dtype == DType::int32) return GGML_TYPE_I32;
  if (dtype == DType::bf16) return GGML_TYPE_BF16;
  return dtype == DType::fp16 ? GGML_TYPE_F16 : GGML_TYPE_F32;
}

void point_at(ggml_tensor* node, const Tensor& tensor) {
  node->data = tensor.data;
  for (std::size_t i = 0; i < GGML_MAX_DIMS; ++i) {
    node->nb[i] = i < tensor.rank() ? tensor.strides[tensor.rank() - 1 - i] * size_of(tensor.dtype)
                                    : node->nb[i - 1] * node->ne[i - 1];
  }
}

}  // namespace

Graph::Graph()
    : context_(ggml_init(
          {(most_nodes * ggml_tensor_overhead()) + ggml_graph_overhead_custom(most_nodes, false),
           nullptr, true})) {}

ggml_tensor* Graph::wrap(const Tensor& tensor) const {
  const Shape sizes(tensor.shape.rbegin(), tensor.shape.rend());
  ggml_tensor* node = ggml_new_tensor(context(), type_of(tensor.dtype),
                                      static_cast<int>(sizes.size()), sizes.data());
  point_at(node, tensor);
  return node;
}

void Graph::compute(ggml_tensor* node, const Tensor& result) const {
  point_at(node, result);
  ggml_cgraph* graph = ggml_new_graph_custom(context(), most_nodes, false);
  ggml_build_forward_expand(graph, node);
  ggml_cplan plan = ggml_graph_plan(graph, thread_count(), nullptr);
  const Storage work(plan.work_size);
  plan.work_data = reinterpret_cast<std::uint8_t*>(work.data());
  const Timed timed;
  const ggml_status status = ggml_graph_compute(graph, &plan);
  if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
}

}  // namespace opdiff::ggml
