#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/values.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace opdiff::cpu {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

/// Takes the largest value out, and gives its place. Of equal ones it takes the last.
Index take_largest(std::span<float> values) {
  const auto largest = std::ranges::max_element(values.rbegin(), values.rend());
  *largest = minus_infinity;
  return values.rend() - largest - 1;
}

void keep_best_groups(const MoeRoute& route, Floats& keys) {
  const Index size = route.experts / route.groups;
  Floats group_keys(route.groups);
  for (Index group = 0; group < route.groups; ++group) {
    Floats own(&keys[group * size], &keys[group * size] + size);
    std::ranges::sort(own, std::greater<>());
    group_keys[group] = own[0] + (route.group_score == MoeRoute::GroupScore::top2 ? own[1] : 0);
  }
  for (Index i = 0; i < route.top_groups.value_or(route.groups); ++i) take_largest(group_keys);
  for (Index e = 0; e < route.experts; ++e) {
    if (group_keys[e / size] != minus_infinity) keys[e] = minus_infinity;
  }
}

}  // namespace

void compute(const Call<MoeRoute>& call) {
  const MoeRoute& route = call.op;
  const Floats bias = route.bias ? load(call.inputs["bias"]) : Floats(route.experts);
  for (Index token = 0; token < route.tokens; ++token) {
    Floats scores = load(call.inputs["logits"][token]);
    const bool is_softmax = route.scoring == MoeRoute::Scoring::softmax;
    const float top = std::ranges::max(scores);
    for (float& x : scores) x = is_softmax ? std::exp(x - top) : 1 / (1 + std::exp(-x));
    const float total = is_softmax ? std::accumulate(scores.begin(), scores.end(), 0.0F) : 1;
    for (float& x : scores) x /= total;
    Floats keys(route.experts);
    std::ranges::transform(scores, bias, keys.begin(), std::plus<>());
    keep_best_groups(route, keys);

    Floats ids(route.top_k);
    Floats weights(route.top_k);
    for (Index j = route.top_k; j-- > 0;) {
      const Index id = take_largest(keys);
      ids[j] = static_cast<float>(id);
      weights[j] = scores[id];
    }
    const float sum = route.renormalize ? std::accumulate(weights.begin(), weights.end(), 0.0F) : 1;
    for (float& weight : weights) weight = weight / sum * static_cast<float>(route.scale);
    store(ids, call.outputs["ids"][token]);
    store(weights, call.outputs["weights"][token]);
  }
}

void compute(const Call<MoeDispatch>& call) {
  const MoeDispatch& dispatch = call.op;
  const std::vector<double> ids = read_values(call.inputs["ids"]);
  const Tensor& y = call.outputs["y"];
  if (dispatch.padding == Padding::zero) clear(y);
  std::vector<double> rows(ids.size(), -1);
  std::vector<double> offsets = {0};
  std::vector<double> counts(dispatch.experts);
  for (Index expert = 0, row = 0; expert < dispatch.experts; ++expert) {
    for (Index i = 0; i < std::ssize(ids); ++i) {
      const Index slot = dispatch.stable ? i : std::ssize(ids) - 1 - i;
      if (ids[slot] != static_cast<double>(expert)) continue;
      copy_elements(call.inputs["x"][slot / dispatch.top_k], y[row]);
      rows[slot] = static_cast<double>(row++);
      ++counts[expert];
    }
    while (row % dispatch.expert_alignment != 0) ++row;
    offsets.push_back(static_cast<double>(row));
  }
  write_values(rows.data(), call.outputs["rows"]);
  write_values(offsets.data(), call.outputs["offsets"]);
  write_values(counts.data(), call.outputs["counts"]);
}

void compute(const Call<MoeCombine>& call) {
  const MoeCombine& combine = call.op;
  const std::vector<double> rows = read_values(call.inputs["rows"]);
  const Floats weights = load(call.inputs["weights"]);
  Floats y(combine.tokens * combine.n);
  for (Index slot = 0; slot < std::ssize(rows); ++slot) {
    if (rows[slot] < 0) continue;
    const Floats x = load(call.inputs["x"][static_cast<Index>(rows[slot])]);
    for (Index i = 0; i < combine.n; ++i)
      y[(slot / combine.top_k * combine.n) + i] += weights[slot] * x[i];
  }
  for (float& value : y) value *= static_cast<float>(combine.scale);
  store(y, call.outputs["y"]);
}

}  // namespace opdiff::cpu
