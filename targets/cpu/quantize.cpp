#include <opdiff/targets/cpu/kernels.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace opdiff::cpu {
namespace {

float scale_of(const Quantize& quantize, float maximum, float largest, float global_scale) {
  maximum = std::max({maximum, static_cast<float>(quantize.amax_floor), 1e-12F});
  if (quantize.scaling == Scaling::nvfp4)
    return rounded({DType::e4m3fn, Rounding::nearest_even, Overflow::saturate},
                   {maximum / largest / global_scale})[0];
  if (!quantize.scales_are_powers()) return maximum * (1 / largest);
  constexpr std::uint32_t exponent_mask = 0xff800000;
  const auto binade = [](float value, std::uint32_t carry) {
    return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + carry) & exponent_mask);
  };
  if (quantize.rounding() == Quantize::ScaleRounding::up)
    return binade(maximum / largest, ~exponent_mask);
  const bool is_even = quantize.rounding() == Quantize::ScaleRounding::even;
  return binade(maximum,
                is_even ? 1U << (22 - format_of(quantize.code_dtype()).mantissa_bits) : 0) /
         binade(largest, 0);
}

float fp4_code(float value) {
  constexpr std::array<float, 7> boundaries = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5};
  int code = 0;
  while (code < 7 &&
         (code % 2 == 0 ? std::abs(value) > boundaries[code] : std::abs(value) >= boundaries[code]))
    ++code;
  return static_cast<float>(code + (value < 0 ? 8 : 0));
}

}  // namespace

void compute(const Call<Quantize>& call) {
  const Quantize& quantize = call.op;
  const Index n = quantize.n;
  const auto largest = static_cast<float>(quantize.largest_code());
  const float global_scale =
      quantize.scaling == Scaling::nvfp4 ? load(call.inputs["global_scale"])[0] : 1;
  const Shape sides = quantize.block();
  Floats x = load(call.inputs["x"]);
  Floats scales;
  for (Index top = 0; top < quantize.rows; top += sides[0]) {
    for (Index left = 0; left < n; left += sides[1]) {
      const auto for_each = [&](const auto& visit) {
        for (Index row = top; row < std::min(top + sides[0], quantize.rows); ++row)
          std::for_each_n(&x[(row * n) + left], std::min(sides[1], n - left), visit);
      };
      float maximum = 0;
      for_each([&](float value) { maximum = std::max(maximum, std::abs(value)); });
      scales.push_back(quantize.static_scale ? load(call.inputs["scale"])[0]
                                             : scale_of(quantize, maximum, largest, global_scale));
      const float inverse = scales.back() == 0 ? 0 : 1 / (scales.back() * global_scale);
      for_each([&](float& value) { value = std::clamp(value * inverse, -largest, largest); });
    }
  }
  if (!quantize.static_scale) store(scales, call.outputs["scales"]);
  if (quantize.code_dtype() == DType::e2m1) {
    for (std::size_t i = 0; i < x.size() / 2; ++i)
      x[i] = fp4_code(x[2 * i]) + 16 * fp4_code(x[(2 * i) + 1]);
  }
  store(x, call.outputs["codes"]);
}

}  // namespace opdiff::cpu
