#include <opdiff/targets/variants/rotary.h>

#include <cmath>
#include <tuple>

namespace opdiff::variants {

void rotary(const cpu::Call<Rope>& call,
            const std::function<std::pair<float, float>(float, Index)>& turn, DType of_products) {
  const Rope& rope = call.op;
  const Index pairs = rope.rotary_dim.value_or(rope.dim) / 2;
  const bool is_half = rope.pairing == Pairing::half;
  const cpu::Floats positions = cpu::load(call.inputs["positions"]);
  for (const auto& [input, output] : {std::pair("x", "y"), {"k", "k_out"}}) {
    if (call.inputs.find(input) == nullptr) continue;
    const Index heads = call.inputs[input].shape[1];
    cpu::Floats x = cpu::load(call.inputs[input]);
    for (Index i = 0; i < rope.tokens * pairs; ++i) {
      const auto [cos, sin] = turn(positions[i / pairs], i % pairs);
      for (Index head = 0; head < heads; ++head) {
        float* u = &x[((i / pairs * heads + head) * rope.dim) + (i % pairs * (is_half ? 1 : 2))];
        float* v = u + (is_half ? pairs : 1);
        const auto product = [&](float a, float b) {
          return of_products == DType::fp32 ? a * b : in(of_products, a * in(of_products, b));
        };
        std::tie(*u, *v) =
            std::pair(product(*u, cos) - product(*v, sin), product(*v, cos) + product(*u, sin));
      }
    }
    cpu::store(x, call.outputs[output]);
  }
}

float frequency_of(const Rope& rope, Index pair) {
  return 1 / std::pow(static_cast<float>(rope.base),
                      static_cast<float>(2 * pair) /
                          static_cast<float>(rope.rotary_dim.value_or(rope.dim)));
}

}  // namespace opdiff::variants
