#include <opdiff/ops/rowwise.h>
#include <opdiff/targets/ggml/graph.h>

#include <array>

namespace opdiff::ggml {
namespace {

Outcome softmax(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (c.path.storage != DType::fp32) return Unsupported{"ggml_soft_max takes fp32"};
  const Graph graph;
  graph.compute(ggml_soft_max(graph.context(), graph.wrap(inputs["x"])), outputs["y"]);
  return {};
}

/// As llama.cpp builds them: a norm, then a product, then any bias.
template <class Op>
Outcome norm(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (c.path.storage != DType::fp32) return Unsupported{"ggml's norms take fp32"};
  const Graph graph;
  const Tensor* bias = inputs.find("bias");
  const Tensor between = Tensor::empty(DType::fp32, inputs["x"].shape);
  graph.compute((bias != nullptr ? ggml_norm : ggml_rms_norm)(
                    graph.context(), graph.wrap(inputs["x"]), static_cast<float>(read<Op>(c).eps)),
                between);
  const Graph weighting;
  weighting.compute(
      ggml_mul(weighting.context(), weighting.wrap(between), weighting.wrap(inputs["weight"])),
      bias != nullptr ? between : outputs["y"]);
  if (bias == nullptr) return {};
  const Graph shifting;
  shifting.compute(ggml_add(shifting.context(), shifting.wrap(between), shifting.wrap(*bias)),
                   outputs["y"]);
  return {};
}

Outcome glu(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (c.path.storage != DType::fp32 && c.path.storage != DType::fp16)
    return Unsupported{"ggml_glu takes fp32 and fp16"};
  const ggml_glu_op op =
      std::array{GGML_GLU_OP_SWIGLU, GGML_GLU_OP_GEGLU_ERF, GGML_GLU_OP_GEGLU}.at(
          static_cast<std::size_t>(read<Glu>(c).activation));
  const Graph graph;
  graph.compute(
      ggml_glu_split(graph.context(), graph.wrap(inputs["gate"]), graph.wrap(inputs["up"]), op),
      outputs["y"]);
  return {};
}

auto claiming(const Sweep& sweep) {
  return [=](const Path& /*path*/) { return sweep; };
}

/// Its tanh GELU is a table over fp16, so that alone is claimed on the approximate paths.
Sweep glu_claims(const Path& path) {
  const Range paddings = {"pad", {"0", "8", "1"}};
  if (path.admits(Shortcut::approximate_functions))
    return {{"activation", {"gelu_tanh"}}, paddings};
  return {{"activation", {"silu", "gelu"}}, paddings};
}

}  // namespace

void add_row_kernels(std::vector<Kernel>& kernels) {
  kernels.push_back({"softmax", {"fp32"}, claiming({}), softmax});
  kernels.push_back({"rmsnorm", {"fp32"}, claiming({{"eps", {"1e-06", "0.01"}}}), norm<RmsNorm>});
  kernels.push_back(
      {"layernorm", {"fp32"}, claiming({{"eps", {"1e-05", "0.01"}}}), norm<LayerNorm>});
  kernels.push_back({"glu", {"fp32", "fp32-approx", "fp16", "fp16-approx"}, glu_claims, glu});
}

}  // namespace opdiff::ggml
