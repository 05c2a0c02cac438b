#include <opdiff/targets/variants/rows.h>

#include <bit>
#include <numeric>

namespace opdiff::variants {

Sum in_lanes(Index lanes) {
  return [=](std::span<const float> terms) {
    cpu::Floats partial(lanes);
    for (Index i = 0; i < std::ssize(terms); ++i) partial[i % lanes] += terms[i];
    return pairwise(partial);
  };
}

Sum in_blocks(Index length) {
  return [=](std::span<const float> terms) {
    float total = 0;
    for (Index start = 0; start < std::ssize(terms); start += length) {
      total += std::accumulate(terms.begin() + start,
                               terms.begin() + std::min(start + length, std::ssize(terms)), 0.0F);
    }
    return total;
  };
}

float pairwise(std::span<const float> terms) {
  if (terms.size() < 2) return terms.empty() ? 0 : terms[0];
  return pairwise(terms.first(terms.size() / 2)) + pairwise(terms.subspan(terms.size() / 2));
}

float backwards(std::span<const float> terms) {
  return std::accumulate(terms.rbegin(), terms.rend(), 0.0F);
}

float compensated(std::span<const float> terms) {
  float total = 0;
  float lost = 0;
  for (const float term : terms) {
    const float next = total + (term - lost);
    lost = (next - total) - (term - lost);
    total = next;
  }
  return total;
}

Sum narrow_sum(DType dtype, Index interval) {
  return [=](std::span<const float> terms) {
    float total = 0;
    for (Index i = 0; i < std::ssize(terms); ++i)
      total = (i + 1) % interval == 0 ? in(dtype, total + terms[i]) : total + terms[i];
    return total;
  };
}

float approximate(double exact) {
  const auto nearest = static_cast<float>(exact);
  if (!std::isnormal(nearest) ||
      std::has_single_bit(std::bit_cast<std::uint32_t>(nearest) % (1U << 23) + (1U << 23)))
    return nearest;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>(bits + ((bits * 2654435761U) >> 16) % 3 - 1);
}

void by_rows(const Tensor& x, const Tensor& y, const std::function<void(Row, Index)>& change) {
  cpu::Floats values = cpu::load(x);
  for (Index row = 0; row < x.shape[0]; ++row)
    change(Row(values).subspan(row * x.shape[1], x.shape[1]), row);
  cpu::store(values, y);
}

void softmax(const cpu::Call<Softmax>& call, const SoftmaxSteps& steps) {
  by_rows(call.inputs["x"], call.outputs["y"], [&](Row row, Index) {
    const float top = steps.maximum(row);
    cpu::Floats weights(row.size());
    std::ranges::transform(row, weights.begin(), [&](float x) { return steps.exp(x - top); });
    const float sum = steps.sum(weights);
    for (std::size_t i = 0; i < row.size(); ++i)
      row[i] = call.op.log ? row[i] - top - std::log(sum) : steps.divide(weights[i], sum);
  });
}

void norm(const Norm& op, const Tensors& inputs, const Tensors& outputs, const NormSteps& steps) {
  Tensor x = inputs["x"];
  if (const Tensor* residual = inputs.find("residual")) {
    cpu::Floats sums = cpu::load(x);
    std::ranges::transform(sums, cpu::load(*residual), sums.begin(), std::plus<>());
    cpu::store(sums, outputs["residual_out"]);
    x = Tensor::empty(steps.of_residual, x.shape);
    cpu::store(sums, x);
  }
  const cpu::Floats weight = cpu::load(inputs["weight"]);
  const bool centres = inputs.find("bias") != nullptr;
  const cpu::Floats bias = centres ? cpu::load(inputs["bias"]) : cpu::Floats(op.n);
  const auto n = static_cast<float>(op.n);
  const auto two_passes = [&](Row row) {
    const float mean = centres ? steps.sum(row) / n : 0;
    cpu::Floats squares(op.n);
    std::ranges::transform(row, squares.begin(),
                           [&](float value) { return (value - mean) * (value - mean); });
    return std::pair(mean, steps.sum(squares) / n);
  };
  by_rows(x, outputs["y"], [&](Row row, Index) {
    const auto [mean, variance] = steps.moments ? steps.moments(row) : two_passes(row);
    const float factor = steps.inverse_root(variance, static_cast<float>(op.eps));
    for (Index i = 0; i < op.n; ++i)
      row[i] = steps.finish(row[i] - mean, factor, weight[i] + static_cast<float>(op.weight_offset),
                            bias[i]);
  });
}

void glu(const cpu::Call<Glu>& call, const std::function<float(float, float)>& gated) {
  const auto limit =
      static_cast<float>(call.op.limit.value_or(std::numeric_limits<double>::infinity()));
  cpu::Floats y = cpu::load(call.inputs["gate"]);
  std::ranges::transform(y, cpu::load(call.inputs["up"]), y.begin(), [&](float gate, float up) {
    return gated(std::min(gate, limit), std::clamp(up, -limit, limit));
  });
  cpu::store(y, call.outputs["y"]);
}

}  // namespace opdiff::variants
