// oneDNN's matmul, run directly on the guarded buffers.
#include <opdiff/core/values.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/onednn/library.h>

#include <unordered_map>

namespace opdiff::onednn {
namespace {

/// Empty if oneDNN has no implementation.
dnnl::matmul::primitive_desc describe(const Arguments& arguments, float factor, float beta,
                                      const dnnl::memory::desc& late_bias) {
  const auto desc = [&](int argument) {
    return arguments.contains(argument) ? arguments.at(argument).get_desc() : dnnl::memory::desc();
  };
  dnnl::primitive_attr attributes;
  dnnl::post_ops steps;
#if DNNL_VERSION_MAJOR >= 3
  if (factor != 1) steps.append_eltwise(dnnl::algorithm::eltwise_linear, factor, 0);
#else
  if (factor != 1) attributes.set_output_scales(0, {factor});
#endif
  if (beta != 0) steps.append_sum(beta);
  if (!late_bias.is_zero()) steps.append_binary(dnnl::algorithm::binary_add, late_bias);
  attributes.set_post_ops(steps);
#if DNNL_VERSION_MAJOR >= 3
  return {engine(),
          desc(DNNL_ARG_SRC),
          desc(DNNL_ARG_WEIGHTS),
          desc(DNNL_ARG_BIAS),
          desc(DNNL_ARG_DST),
          attributes,
          true};
#else
  return {{desc(DNNL_ARG_SRC), desc(DNNL_ARG_WEIGHTS), desc(DNNL_ARG_BIAS), desc(DNNL_ARG_DST)},
          attributes,
          engine(),
          true};
#endif
}

/// oneDNN takes its leading dimension even from an axis of size 1, whose stride says nothing.
Tensor with_unit_axes_outermost(Tensor tensor) {
  for (std::size_t axis = tensor.rank() - 1; axis-- > 0;) {
    if (tensor.shape[axis] == 1) tensor.strides[axis] = tensor.span();
  }
  return tensor;
}

/// oneDNN multiplies its own bias by alpha, so it gets the bias divided by alpha.
Tensor divided(const Tensor& bias, double alpha) {
  if (alpha == 1) return bias;
  std::vector<double> values = read_values(bias);
  for (double& value : values) value /= alpha;
  return make_tensor(DType::fp32, bias.shape, values);
}

/// The `direct` way passes the strides as they are and the bias as a binary post-op. Both run into
/// defects of oneDNN, which docs/targets.md describes.
enum class Way : std::uint8_t { careful, direct };

template <Way way>
Outcome run(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (!c.path.is_unquantised()) return Unsupported{"takes no FP8 or FP4"};
  const auto gemm = read<Gemm>(c);
  const Tensor& result = outputs["c"];
  Arguments arguments = {
      {DNNL_ARG_SRC, wrap(inputs["a"])},
      {DNNL_ARG_WEIGHTS, wrap(inputs["b"])},
      {DNNL_ARG_DST, wrap(way == Way::direct ? result : with_unit_axes_outermost(result))}};
  Tensor bias;
  dnnl::memory::desc late_bias;
  if (gemm.bias) {
    bias = divided(inputs["bias"], way == Way::direct ? 1 : gemm.alpha).with_rank(result.rank());
    bias.strides = contiguous_strides(bias.shape);
    if (way == Way::careful) arguments[DNNL_ARG_BIAS] = wrap(bias);
    if (way == Way::direct) late_bias = wrap(bias).get_desc();
  }
  const auto description =
      describe(arguments, static_cast<float>(gemm.alpha), static_cast<float>(gemm.beta), late_bias);
  if (!description) return Unsupported{"oneDNN has no matmul for these types and strides"};
  if (!late_bias.is_zero()) {
    const int last = description.get_primitive_attr().get_post_ops().len() - 1;
    arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(last) | DNNL_ARG_SRC_1] = wrap(bias);
  }
  execute(dnnl::matmul(description), arguments);
  return {};
}

/// oneDNN's cache does not tell the two ways' strides apart, and would hand on a broken primitive.
class WithoutCache {
 public:
  WithoutCache() { dnnl_set_primitive_cache_capacity(0); }
  WithoutCache(const WithoutCache&) = delete;
  WithoutCache& operator=(const WithoutCache&) = delete;
  ~WithoutCache() { dnnl_set_primitive_cache_capacity(capacity_); }

 private:
  int capacity_ = dnnl::get_primitive_cache_capacity();
};

Outcome run_directly(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  const WithoutCache scope;
  return run<Way::direct>(c, inputs, outputs);
}

/// bf16 and fp16 depend on the processor and on oneDNN's version.
std::vector<std::string> available_paths() {
  std::vector<std::string> paths;
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    const Tensor tensor = Tensor::empty(dtype, {16, 16});
    const dnnl::memory square = wrap(tensor);
    if (describe({{DNNL_ARG_SRC, square}, {DNNL_ARG_WEIGHTS, square}, {DNNL_ARG_DST, square}}, 1, 0,
                 {})) {
      paths.emplace_back(name_of(dtype));
    }
  }
  return paths;
}

Sweep claims(const Path& path) {
  const std::vector<std::string> flag = {"false", "true"};
  Sweep sweep = {
      {"batch", {"none", "none", "3", "1"}},
      {"alpha", {"1", "0.7", "-2.5"}},
      {"beta", {"0", "1", "-0.6"}},
      {"bias", flag},
      {"trans_a", flag},
      {"trans_b", flag},
      {"trans_c",
       {"false", "false", "false", "false", "false", "true"}},  // oneDNN's slow reference kernel

      {"pad", {"0", "8", "1"}},
      {"out_dtype", {}}};
  if (path.result != DType::fp32) sweep.back().values = {"none", "fp32"};
  return sweep;
}

}  // namespace
}  // namespace opdiff::onednn

void opdiff_add_kernels(std::string_view target, std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff::onednn;
  kernels.push_back({"gemm", available_paths(), claims,
                     target == "onednn:direct" ? run_directly : run<Way::careful>});
  if (target != "onednn:direct") add_row_kernels(kernels);
}
