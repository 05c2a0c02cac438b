#include <opdiff/targets/cpu/kernels.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace opdiff::cpu {
namespace {

constexpr float full_turn = 2 * std::numbers::pi_v<float>;

/// The share of a pair's own frequency that YaRN keeps.
float yarn_share(const Rope& rope, Index pair, Index width) {
  const auto pair_for = [&](double turns) {
    return static_cast<double>(width) *
           std::log(static_cast<double>(rope.original_max_position) /
                    (turns * 2 * std::numbers::pi)) /
           (2 * std::log(rope.base));
  };
  double low = pair_for(rope.beta_fast);
  double high = pair_for(rope.beta_slow);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, static_cast<double>(width - 1));
  if (low == high) high += 0.001;
  return 1 - std::clamp(static_cast<float>((static_cast<double>(pair) - low) / (high - low)), 0.0F,
                        1.0F);
}

float scaled(const Rope& rope, float frequency, Index pair, Index width) {
  if (rope.scaling == Rope::Scaling::none) return frequency;
  float kept = 0;
  if (rope.scaling == Rope::Scaling::yarn) kept = yarn_share(rope, pair, width);
  if (rope.scaling == Rope::Scaling::llama3) {
    const float turns = static_cast<float>(rope.original_max_position) / (full_turn / frequency);
    kept = std::clamp((turns - static_cast<float>(rope.low_freq_factor)) /
                          static_cast<float>(rope.high_freq_factor - rope.low_freq_factor),
                      0.0F, 1.0F);
  }
  return (frequency / static_cast<float>(rope.factor) * (1 - kept)) + (frequency * kept);
}

}  // namespace

void compute(const Call<Rope>& call) {
  const Rope& rope = call.op;
  const Index width = rope.rotary_dim.value_or(rope.dim);
  const Index half = width / 2;
  const auto* positions = call.inputs["positions"].as<const std::int64_t>();

  Floats cos(rope.tokens * half);
  Floats sin(rope.tokens * half);
  if (rope.table) {
    for (Index token = 0; token < rope.tokens; ++token) {
      std::ranges::copy(load(call.inputs["cos"][positions[token]]), &cos[token * half]);
      std::ranges::copy(load(call.inputs["sin"][positions[token]]), &sin[token * half]);
    }
  } else {
    const auto length =
        static_cast<float>(rope.scaling == Rope::Scaling::yarn
                               ? rope.attention_factor.value_or(1 + (std::log(rope.factor) / 10))
                               : 1);
    for (Index i = 0; i < half; ++i) {
      const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
      const float frequency =
          scaled(rope, std::pow(static_cast<float>(rope.base), -exponent), i, width);
      for (Index token = 0; token < rope.tokens; ++token) {
        const float angle = static_cast<float>(positions[token]) * frequency;
        cos[(token * half) + i] = length * std::cos(angle);
        sin[(token * half) + i] = length * std::sin(angle);
      }
    }
  }

  const Index step = rope.pairing == Pairing::interleaved ? 2 : 1;
  const Index apart = rope.pairing == Pairing::interleaved ? 1 : half;
  const auto rotate = [&](const Tensor& input, const Tensor& output) {
    Floats values = load(input);
    float* head = values.data();
    for (Index token = 0; token < rope.tokens; ++token) {
      for (Index h = 0; h < input.shape[1]; ++h, head += rope.dim) {
        for (Index i = 0; i < half; ++i) {
          const float c = cos[(token * half) + i];
          const float s = sin[(token * half) + i];
          const float left = head[i * step];
          const float right = head[(i * step) + apart];
          head[i * step] = left * c - right * s;
          head[(i * step) + apart] = right * c + left * s;
        }
      }
    }
    store(values, output);
  };
  rotate(call.inputs["x"], call.outputs["y"]);
  if (rope.kv_heads) rotate(call.inputs["k"], call.outputs["k_out"]);
}

}  // namespace opdiff::cpu
