#include <opdiff/targets/cpu/kernels.h>

#include <algorithm>
#include <cmath>

namespace opdiff::cpu {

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
    for (Index i = 0; i < half; ++i) {
      const float exponent = static_cast<float>(2 * i) / static_cast<float>(width);
      const float frequency = std::pow(static_cast<float>(rope.base), -exponent);
      for (Index token = 0; token < rope.tokens; ++token) {
        const float angle = static_cast<float>(positions[token]) * frequency;
        cos[(token * half) + i] = std::cos(angle);
        sin[(token * half) + i] = std::sin(angle);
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
