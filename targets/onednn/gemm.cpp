// oneDNN's matmul, run directly on the guarded buffers.
#include <opdiff/core/values.h>
#include <opdiff/ops/gemm.h>
#include <opdiff/targets/module.h>

#include <oneapi/dnnl/dnnl.hpp>

#include <unordered_map>

namespace opdiff::onednn {
namespace {

using Type = dnnl::memory::data_type;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

Type type_of(DType dtype) {
  if (dtype == DType::bf16) return Type::bf16;
  return dtype == DType::fp16 ? Type::f16 : Type::f32;
}

dnnl::memory wrap(const Tensor& tensor) {
  return {{tensor.shape, type_of(tensor.dtype), tensor.strides}, engine(), tensor.data};
}

using Arguments = std::unordered_map<int, dnnl::memory>;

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

Outcome run(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  if (c.path.is_fp8()) return Unsupported{"takes no FP8"};
  const auto gemm = read<Gemm>(c);
  Arguments arguments = {{DNNL_ARG_SRC, wrap(inputs["a"])},
                         {DNNL_ARG_WEIGHTS, wrap(inputs["b"])},
                         {DNNL_ARG_DST, wrap(outputs["c"])}};
  dnnl::memory bias;
  if (gemm.bias) {
    Tensor row = inputs["bias"].with_rank(outputs["c"].rank());
    row.strides = contiguous_strides(row.shape);
    bias = wrap(row);
  }
  // oneDNN scales its own bias by alpha, so with an alpha the bias goes in as a last step.
  const bool late_bias = gemm.bias && gemm.alpha != 1;
  if (gemm.bias && !late_bias) arguments[DNNL_ARG_BIAS] = bias;
  const auto description =
      describe(arguments, static_cast<float>(gemm.alpha), static_cast<float>(gemm.beta),
               late_bias ? bias.get_desc() : dnnl::memory::desc());
  if (!description) return Unsupported{"oneDNN has no matmul for these types and strides"};
  if (late_bias) {
    const int last = description.get_primitive_attr().get_post_ops().len() - 1;
    arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(last) | DNNL_ARG_SRC_1] = bias;
  }
  dnnl::stream stream(engine());
  dnnl::matmul(description).execute(stream, arguments);
  stream.wait();
  return {};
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
  Sweep sweep = {{"batch", {"none", "none", "3"}},
                 {"alpha", {"1", "0.7", "-2.5"}},
                 {"beta", {"0", "1", "-0.6"}},
                 {"bias", flag},
                 {"trans_a", flag},
                 {"trans_b", flag},
                 {"trans_c", flag},
                 {"pad", {"0", "8", "1"}},
                 {"out_dtype", {}}};
  if (path.result != DType::fp32) sweep.back().values = {"none", "fp32"};
  return sweep;
}

}  // namespace
}  // namespace opdiff::onednn

void opdiff_add_kernels(std::vector<opdiff::Kernel>& kernels) {
  using namespace opdiff::onednn;
  kernels.push_back({"gemm", available_paths(), claims, run});
}
