#include <opdiff/ops/rowwise.h>

#include <fmt/format.h>

namespace opdiff {

std::vector<Field> Rowwise::fields_with(std::vector<Field> options) {
  options.insert(options.begin(), {size_field("rows", rows), size_field("n", n)});
  options.push_back(padding_field(pad));
  return options;
}

TensorSpec Rowwise::matrix(std::string name, DType dtype, Index place) const {
  TensorSpec spec = tensor_spec(std::move(name), dtype, {rows, n}, {"rows", "n"}, place * pad);
  spec.axes = {"row", "column"};
  return spec;
}

std::vector<Field> Softmax::fields() {
  return fields_with({field("log", log, "gives the logarithm"),
                      field("out_dtype", out_dtype, "of y, if not that of x")});
}

Signature Softmax::signature(const Path& path) const {
  return {{matrix("x", path.storage, 1)}, {matrix("y", out_dtype.value_or(path.storage), 2)}};
}

std::vector<Field> Norm::norm_fields() {
  return {field("eps", eps, "added under the root"),
          field("weight_offset", weight_offset, "added to the weight; Gemma's is 1"),
          shown_by_inputs(field("weight_dtype", weight_dtype, "of the vectors, if not that of x"))};
}

TensorSpec Norm::vector(std::string name, const Path& path) const {
  return {std::move(name), weight_dtype.value_or(path.storage), {n}, {"column"}, {"n"}};
}

void Norm::validate(const Path& /*path*/) const {
  if (eps < 0) throw UsageError(fmt::format("a norm needs an eps of 0 or more, not {}", eps));
}

void Norm::infer_weights(const Tensors& inputs) {
  if (inputs["weight"].dtype != inputs["x"].dtype) weight_dtype = inputs["weight"].dtype;
}

std::vector<Field> RmsNorm::fields() {
  std::vector<Field> options = norm_fields();
  options.push_back(shown_by_inputs(adding(
      {"residual"},
      field("residual", residual, "adds residual[rows, n] to x first, and the sum as a result"))));
  return fields_with(std::move(options));
}

Signature RmsNorm::signature(const Path& path) const {
  Signature result{{matrix("x", path.storage, 1), vector("weight", path)},
                   {matrix("y", path.storage, 2)}};
  if (residual) {
    result.inputs.push_back(matrix("residual", path.storage, 3));
    result.outputs.push_back(matrix("residual_out", path.storage, 4));
  }
  return result;
}

void RmsNorm::infer(const Tensors& inputs, std::size_t /*results*/) {
  infer_weights(inputs);
  residual = inputs.find("residual") != nullptr;
}

Signature LayerNorm::signature(const Path& path) const {
  return {{matrix("x", path.storage, 1), vector("weight", path), vector("bias", path)},
          {matrix("y", path.storage, 2)}};
}

std::vector<Field> Glu::fields() {
  return fields_with(
      {choice_field("activation", activation, {"silu", "gelu", "gelu_tanh"}, "of the gate"),
       field("limit", limit, "caps the gate from above, and up from both sides")});
}

void Glu::validate(const Path& /*path*/) const {
  if (limit && *limit <= 0)
    throw UsageError(fmt::format("glu needs a limit above 0, not {}", *limit));
}

Signature Glu::signature(const Path& path) const {
  return {{matrix("gate", path.storage, 1), matrix("up", path.storage, 2)},
          {matrix("y", path.storage, 3)}};
}

void Softmax::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = 5 * static_cast<double>(rows * n);
}

void RmsNorm::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = (residual ? 5 : 4) * static_cast<double>(rows * n);
}

void LayerNorm::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = 7 * static_cast<double>(rows * n);
}

void Glu::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = 2 * static_cast<double>(rows * n);
}

}  // namespace opdiff
