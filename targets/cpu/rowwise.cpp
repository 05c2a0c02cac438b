#include <opdiff/targets/cpu/kernels.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

namespace opdiff::cpu {
namespace {

/// Replaces each row of `values`, and stores them.
void for_each_row(Floats values, const Tensor& result,
                  const std::function<void(std::span<float>)>& change) {
  const Index n = result.shape[1];
  for (Index start = 0; start < std::ssize(values); start += n)
    change(std::span(values).subspan(start, n));
  store(values, result);
}

float inverse_rms(std::span<const float> row, double eps) {
  const float squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0F);
  return 1 / std::sqrt((squares / static_cast<float>(row.size())) + static_cast<float>(eps));
}

Floats weights_of(const Norm& norm, const Tensors& inputs) {
  Floats weights = load(inputs["weight"]);
  for (float& weight : weights) weight += static_cast<float>(norm.weight_offset);
  return weights;
}

float activated(Activation activation, float x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::gelu)
    return x / 2 * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
  return x / 2 * (1 + std::tanh(0.7978845608F * (x + 0.044715F * x * x * x)));
}

}  // namespace

void compute(const Call<Softmax>& call) {
  for_each_row(load(call.inputs["x"]), call.outputs["y"], [&](std::span<float> row) {
    const float top = std::ranges::max(row);
    float sum = 0;
    for (const float x : row) sum += std::exp(x - top);
    for (float& x : row) x = call.op.log ? x - top - std::log(sum) : std::exp(x - top) / sum;
  });
}

void compute(const Call<RmsNorm>& call) {
  Floats x = load(call.inputs["x"]);
  if (call.op.residual) {
    std::ranges::transform(x, load(call.inputs["residual"]), x.begin(), std::plus<>());
    store(x, call.outputs["residual_out"]);
  }
  const Floats weight = weights_of(call.op, call.inputs);
  for_each_row(std::move(x), call.outputs["y"], [&](std::span<float> row) {
    const float factor = inverse_rms(row, call.op.eps);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = row[i] * factor * weight[i];
  });
}

void compute(const Call<LayerNorm>& call) {
  const Floats weight = weights_of(call.op, call.inputs);
  const Floats bias = load(call.inputs["bias"]);
  for_each_row(load(call.inputs["x"]), call.outputs["y"], [&](std::span<float> row) {
    const float mean =
        std::accumulate(row.begin(), row.end(), 0.0F) / static_cast<float>(row.size());
    for (float& x : row) x -= mean;
    const float factor = inverse_rms(row, call.op.eps);
    for (std::size_t i = 0; i < row.size(); ++i) row[i] = row[i] * factor * weight[i] + bias[i];
  });
}

void compute(const Call<Glu>& call) {
  const auto limit =
      static_cast<float>(call.op.limit.value_or(std::numeric_limits<double>::infinity()));
  Floats y = load(call.inputs["gate"]);
  std::ranges::transform(y, load(call.inputs["up"]), y.begin(), [&](float gate, float up) {
    return activated(call.op.activation, std::min(gate, limit)) * std::clamp(up, -limit, limit);
  });
  store(y, call.outputs["y"]);
}

}  // namespace opdiff::cpu
