#include <opdiff/core/values.h>
#include <opdiff/ops/rowwise.h>
#include <opdiff/targets/onednn/library.h>

#include <array>

namespace opdiff::onednn {
namespace {

constexpr auto inference = dnnl::prop_kind::forward_inference;

Unsupported declined() { return {"oneDNN has no kernel for these types and strides"}; }

template <class Primitive>
Outcome run(const typename Primitive::primitive_desc& description, const Arguments& arguments) {
  if (!description) return declined();
  execute(Primitive(description), arguments);
  return {};
}

Outcome softmax(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const dnnl::memory x = wrap(inputs["x"]);
  const dnnl::memory y = wrap(outputs["y"]);
  const auto algorithm =
      read<Softmax>(c).log ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate;
  const Arguments arguments = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
#if DNNL_VERSION_MAJOR >= 3
  return run<dnnl::softmax_forward>(
      {engine(), inference, algorithm, x.get_desc(), y.get_desc(), 1, {}, true}, arguments);
#else
  return run<dnnl::softmax_v2_forward>(
      {{inference, algorithm, x.get_desc(), y.get_desc(), 1}, engine(), true}, arguments);
#endif
}

Outcome layernorm(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const dnnl::memory x = wrap(inputs["x"]);
  const Tensor weight = converted(inputs["weight"], DType::fp32);  // exact; it takes no other
  const Tensor bias = converted(inputs["bias"], DType::fp32);
  const auto eps = static_cast<float>(read<LayerNorm>(c).eps);
  const auto flags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;
  const Arguments arguments = {{DNNL_ARG_SRC, x},
                               {DNNL_ARG_DST, wrap(outputs["y"])},
                               {DNNL_ARG_SCALE, wrap(weight)},
                               {DNNL_ARG_SHIFT, wrap(bias)}};
#if DNNL_VERSION_MAJOR >= 3
  return run<dnnl::layer_normalization_forward>(
      {engine(), inference, x.get_desc(), x.get_desc(), eps, flags, {}, true}, arguments);
#else
  return run<dnnl::layer_normalization_forward>(
      {{inference, x.get_desc(), eps, flags}, engine(), true}, arguments);
#endif
}

/// An activation, with the product as its post-op.
Outcome glu(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  using enum dnnl::algorithm;
  const dnnl::memory gate = wrap(inputs["gate"]);
  const dnnl::memory up = wrap(inputs["up"]);
  const auto algorithm = std::array{eltwise_swish, eltwise_gelu_erf, eltwise_gelu_tanh}.at(
      static_cast<std::size_t>(read<Glu>(c).activation));
  dnnl::post_ops steps;
  steps.append_binary(binary_mul, up.get_desc());
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(steps);
  const Arguments arguments = {{DNNL_ARG_SRC, gate},
                               {DNNL_ARG_DST, wrap(outputs["y"])},
                               {DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1, up}};
#if DNNL_VERSION_MAJOR >= 3
  return run<dnnl::eltwise_forward>(
      {engine(), inference, algorithm, gate.get_desc(), gate.get_desc(), 1, 0, attributes, true},
      arguments);
#else
  return run<dnnl::eltwise_forward>(
      {{inference, algorithm, gate.get_desc(), 1, 0}, attributes, engine(), true}, arguments);
#endif
}

/// Which formats it has depends on the processor and on oneDNN's version, so each is tried.
template <class Op>
Kernel kernel(const decltype(Kernel::run)& function, const Sweep& claims) {
  Kernel result{std::string(Op::name), {}, [=](const Path&) { return claims; }, function};
  for (const char* name : {"fp32", "bf16", "fp16"}) {
    Op op;
    op.n = 16;
    const Case c{result.op, find_path(name), write(op)};
    const Signature signature = op.signature(c.path);
    Tensors tensors;
    for (const auto* side : {&signature.inputs, &signature.outputs}) {
      for (const TensorSpec& spec : *side)
        tensors.assign(spec.name, make_tensor(spec.dtype, spec.shape, std::vector<double>(op.n)));
    }
    if (std::holds_alternative<Computed>(function(c, tensors, tensors)))
      result.paths.emplace_back(name);
  }
  return result;
}

}  // namespace

void add_row_kernels(std::vector<Kernel>& kernels) {
  // Its logarithm is good to 18 bits, and it parks exponentials in the result: docs/targets.md.
  Kernel placed = kernel<Softmax>(softmax, {});
  for (std::string& path : placed.paths) path += path == "fp32" ? "" : "-eager";
  placed.paths.insert(placed.paths.begin() + 1, "fp32-approx");
  placed.claims = [](const Path& path) {
    return Sweep{{"log", {path.name == "fp32" ? "false" : "true", "false"}}};
  };
  kernels.push_back(std::move(placed));
  kernels.push_back(kernel<LayerNorm>(
      layernorm, {{"eps", {"1e-05", "0.01"}}, {"weight_dtype", {"none", "fp32"}}}));
  kernels.push_back(kernel<Glu>(glu, {{"activation", {"silu", "gelu", "gelu_tanh"}}}));
}

}  // namespace opdiff::onednn
