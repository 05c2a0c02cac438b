#include <opdiff/ops/gemm.h>

namespace opdiff {

std::vector<Field> Gemm::fields() {
  return {
      size_field("m", m),
      size_field("n", n),
      size_field("k", k),
      shown_by_inputs(field("batch", batch, "adds a leading axis to a, b and c")),
      field("alpha", alpha, "multiplies the product"),
      adding({"c"}, field("beta", beta, "multiplies what c held; unless 0, c is an input too")),
      shown_by_inputs(adding({"bias"}, field("bias", bias, "adds bias[n], after alpha"))),
      shown_by_inputs(
          adding({"a_scale", "b_scale"}, choice_field("scaling", scaling, {"none", "tensor"},
                                                      "adds fp32 a_scale[1] and b_scale[1]"))),
      field("out_dtype", out_dtype, "of c and bias, if not the path's"),
      shown_by_inputs(field("trans_a", trans_a, "a is stored as [k, m]")),
      shown_by_inputs(field("trans_b", trans_b, "b is stored as [n, k]")),
      field("trans_c", trans_c, "c is stored as [n, m]"),
      shown_by_inputs(
          field("pad", pad, 0, "leading dimensions of a, b, c grow by 1, 2, 3 times this")),
  };
}

void Gemm::validate(const Path& /*path*/) const {
  if (alpha == 0)
    throw UsageError("gemm needs an alpha other than 0, which would hide the product");
}

Signature Gemm::signature(const Path& path) const {
  const auto matrix = [&](TensorSpec spec, bool transposed, Index padding) {
    if (batch) {
      spec.shape.insert(spec.shape.begin(), *batch);
      spec.axes.insert(spec.axes.begin(), "batch");
    }
    spec.sizes = spec.axes;
    if (transposed && batch) spec.order = {0, 2, 1};
    if (transposed && !batch) spec.order = {1, 0};
    spec.padding = padding;
    return spec;
  };
  const DType result = out_dtype.value_or(path.result);
  TensorSpec c = matrix({"c", result, {m, n}, {"m", "n"}}, trans_c, 3 * pad);

  std::vector<TensorSpec> inputs = {
      matrix({"a", path.storage, {m, k}, {"m", "k"}}, trans_a, pad),
      matrix({"b", path.storage, {k, n}, {"k", "n"}}, trans_b, 2 * pad)};
  if (beta != 0) {
    inputs.push_back(c);
    c.overwrites = "c";
  }
  if (bias) inputs.push_back({"bias", result, {n}, {"n"}, {"n"}});
  if (scaling == Scaling::tensor) {
    inputs.push_back({"a_scale", DType::fp32, {1}, {"scale"}});
    inputs.push_back({"b_scale", DType::fp32, {1}, {"scale"}});
  }
  return {inputs, {c}};
}

void Gemm::infer(const Tensors& inputs, std::size_t /*results*/) {
  for (const char* operand : {"b", "a"}) {
    if (inputs[operand].rank() == 3) batch = inputs[operand].shape[0];
  }
  bias = inputs.find("bias") != nullptr;
  if (inputs.find("a_scale") != nullptr) scaling = Scaling::tensor;
}

}  // namespace opdiff
