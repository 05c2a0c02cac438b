#include <opdiff/tolerance/quantize.h>

#include <opdiff/core/values.h>
#include <opdiff/reference/quantize.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace opdiff {
namespace {

using Values = std::vector<double>;
using ScaleRounding = Quantize::ScaleRounding;

class Judge {
 public:
  Judge(const Case& c, const Tensors& inputs)
      : quantize_(read<Quantize>(c)),
        exact_(quantize_, inputs),
        reach_(c.path.rounds(Shortcut::eager_steps) ? format_of(c.path.storage).epsilon()
                                                    : margins::fp32_choice) {}

  [[nodiscard]] Ruling rule(const Tensors& outputs) const {
    const Values ideal = exact_.scales();
    const Values scales = quantize_.static_scale ? ideal : read_values(outputs["scales"]);
    if (auto mismatch = judge_scales(scales))
      return {std::move(mismatch), exact_.results(exact_.codes(ideal), ideal)};
    const bool packed = quantize_.code_dtype() == DType::e2m1;
    std::optional<Mismatch> mismatch = judge_codes(
        read_values(packed ? unpack_fp4(outputs["codes"], 1) : outputs["codes"]), scales);
    if (!mismatch) return {};
    if (packed) {
      for (Index& element : mismatch->elements) element /= 2;
      mismatch->elements.erase(std::ranges::unique(mismatch->elements).begin(),
                               mismatch->elements.end());
    }
    return {std::move(mismatch), exact_.results(exact_.codes(scales), scales)};
  }

 private:
  [[nodiscard]] bool suits(double scale, double maximum, ScaleRounding rounding) const {
    if (std::max(maximum, quantize_.amax_floor) == 0) return scale >= 0 && std::isfinite(scale);
    double low = maximum * (1 - reach_ / 2);
    double high = maximum * (1 + reach_ / 2);
    if (quantize_.scales_are_powers()) {
      // A logarithm can lose a maximum's last bits, but is exact at a power of two.
      const double reach = std::max(reach_, margins::fp32_logarithm);
      low = rounding == ScaleRounding::up ? maximum * (1 - reach) : maximum;
      high = rounding == ScaleRounding::up ? maximum : maximum * (1 + reach);
      if (scale != std::ldexp(1.0, std::ilogb(scale))) return false;
    }
    low = exact_.scale_for(low, rounding);
    high = exact_.scale_for(std::max(high, margins::least_maximum), rounding);
    if (maximum <= quantize_.amax_floor && !quantize_.scales_are_powers())
      return std::abs(scale - high) <= reach_ * high || (scale >= low && scale <= high);
    // Some kernels keep an 8-bit scale from going subnormal.
    if (quantize_.scaling == Scaling::nvfp4)
      high = std::max(high, format_of(DType::e4m3fn).smallest_normal());
    return scale >= low && scale <= high;
  }

  [[nodiscard]] std::optional<Mismatch> judge_scales(const Values& scales) const {
    const Values& maxima = exact_.maxima();
    const auto wrong_for = [&](ScaleRounding rounding, const auto& change) {
      std::vector<Index> wrong;
      for (Index i = 0; i < std::ssize(scales) && !quantize_.static_scale; ++i) {
        if (!suits(change(scales[i]), maxima[i], rounding)) wrong.push_back(i);
      }
      return wrong;
    };
    const std::vector<Index> wrong = wrong_for(quantize_.rounding(), std::identity());
    if (wrong.empty()) return {};
    const double scale = scales[wrong[0]];
    const double maximum = maxima[wrong[0]];
    const auto found = [&](Kind kind, const std::string& cause) {
      return Mismatch{
          kind,
          fmt::format(
              "{}: a block whose largest magnitude is {:.8g} gets the scale {:.8g}, not {:.8g}",
              cause, maximum, scale, exact_.scale_for(maximum)),
          "scales", wrong};
    };
    if (!std::isfinite(scale)) return found(Kind::non_finite, "a scale is not finite");
    const auto reciprocal = [](double value) {
      return static_cast<double>(static_cast<float>(1 / value));
    };
    if (std::abs((reciprocal(scale) / exact_.scale_for(maximum)) - 1) < 0x1p-16)
      return found(Kind::scale, "returns the reciprocals of the scales");
    for (const ScaleRounding rounding :
         {ScaleRounding::up, ScaleRounding::floor, ScaleRounding::even}) {
      if (quantize_.scales_are_powers() && wrong_for(rounding, std::identity()).empty())
        return found(Kind::rounding, fmt::format("follows scale_rounding={}", name_of(rounding)));
    }
    const auto in_order = [](Values values) {
      std::ranges::sort(values);
      return values;
    };
    const bool is_finite =
        std::ranges::all_of(scales, [](double value) { return std::isfinite(value); });
    if (is_finite &&
        std::ranges::equal(in_order(scales), in_order(maxima), [&](double one, double most) {
          return suits(one, most, quantize_.rounding());
        }))
      return found(Kind::layout, "the scales are right, and in the wrong places");
    const bool is_floor = std::ranges::all_of(
        wrong, [&](Index i) { return scales[i] == scale && scale > exact_.scale_for(maxima[i]); });
    if (is_floor && maximum < 0x1p-6 && !quantize_.scales_are_powers())
      return found(Kind::scale, fmt::format("follows amax_floor={:.3g}",
                                            exact_.divisor(scale) * quantize_.largest_code()));
    if (is_of_a_prefix(wrong[0], scale))
      return found(Kind::tail, "leaves part of a block out of its maximum");
    return found(Kind::scale, "a scale is wrong");
  }

  /// Whether the scale is that of the block's first few elements.
  [[nodiscard]] bool is_of_a_prefix(Index block, double scale) const {
    double maximum = 0;
    bool fits = false;
    exact_.for_each_run([&](Index first, Index count, Index own) {
      for (Index i = first; i < first + count && own == block; ++i) {
        if (std::abs(exact_.x()[i]) <= maximum) continue;
        fits |= maximum > 0 && suits(scale, maximum, quantize_.rounding());
        maximum = std::abs(exact_.x()[i]);
      }
    });
    return fits && scale_dtype_of(quantize_.scaling) == DType::fp32 &&
           !quantize_.scales_are_powers();
  }

  /// A quotient may come from a division or from a reciprocal, which may land on either side.
  [[nodiscard]] std::vector<Index> wrong_codes(const Values& codes, const Values& scales,
                                               Rounding rounding) const {
    const Values inner = exact_.codes(scales, 1 - reach_, rounding);
    const Values outer = exact_.codes(scales, 1 + reach_, rounding);
    std::vector<Index> wrong;
    exact_.for_each_run([&](Index first, Index count, Index block) {
      for (Index i = first; i < first + count; ++i) {
        const bool fits = scales[block] == 0 ? std::isfinite(codes[i])
                                             : codes[i] == inner[i] || codes[i] == outer[i];
        if (!fits) wrong.push_back(i);
      }
    });
    return wrong;
  }

  [[nodiscard]] std::optional<Mismatch> judge_codes(const Values& codes,
                                                    const Values& scales) const {
    const std::vector<Index> wrong = wrong_codes(codes, scales, Rounding::nearest_even);
    if (wrong.empty()) return {};
    const Index i = wrong[0];
    const double right = exact_.codes(scales)[i];
    const auto found = [&](Kind kind, std::string_view cause) {
      return Mismatch{kind,
                      fmt::format("{}: x = {:.8g} gets the code {}, not {}", cause, exact_.x()[i],
                                  codes[i], right),
                      "codes", wrong};
    };
    if (!std::isfinite(codes[i]))
      return found(Kind::non_finite, std::abs(right) == quantize_.largest_code()
                                         ? "overflows where it must saturate"
                                         : "a code is not finite");
    if (wrong_codes(codes, scales, Rounding::ties_away).empty())
      return found(Kind::rounding, "rounds ties away from zero, not to even");
    if (wrong_codes(codes, scales, Rounding::toward_zero).empty())
      return found(Kind::rounding, "rounds toward zero");
    const Values nearest = exact_.codes(scales);
    const auto is_flushed = [&](Index j) {
      return codes[j] == 0 &&
             std::abs(nearest[j]) <= format_of(quantize_.code_dtype()).smallest_normal();
    };
    if (std::ranges::all_of(wrong, is_flushed))
      return found(Kind::rounding, "flushes subnormal codes to 0");
    Values swapped = codes;
    for (std::size_t j = 0; j + 1 < codes.size(); j += 2) std::swap(swapped[j], swapped[j + 1]);
    if (quantize_.code_dtype() == DType::e2m1 &&
        wrong_codes(swapped, scales, Rounding::nearest_even).empty())
      return found(Kind::layout, "packs the first code of a pair into the high half of its byte");
    return found(Kind::unexplained, "a code is not the nearest to x over its scale");
  }

  Quantize quantize_;
  Quantisation exact_;
  double reach_;
};

}  // namespace

Ruling rule_on_quantize(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  return Judge(c, inputs).rule(outputs);
}

}  // namespace opdiff
