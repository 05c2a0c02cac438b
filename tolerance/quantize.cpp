#include <opdiff/tolerance/quantize.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/quantize.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace opdiff {
namespace {

using Values = std::vector<double>;
using ScaleRounding = Quantize::ScaleRounding;

/// All that `find(first, count, found)` finds in the pieces of [0, size), in order.
std::vector<Index> find_in_pieces(
    Index size, Index piece, const std::function<void(Index, Index, std::vector<Index>&)>& find) {
  std::vector<std::vector<Index>> found(ceil_div(size, piece));
  parallel_ranges(size, piece,
                  [&](Index first, Index count) { find(first, count, found[first / piece]); });
  std::vector<Index> all;
  for (const std::vector<Index>& part : found) all.insert(all.end(), part.begin(), part.end());
  return all;
}

class Judge {
 public:
  Judge(const Case& c, const Tensors& inputs)
      : quantize_(read<Quantize>(c)),
        exact_(quantize_, inputs),
        reach_(c.path.rounds(Shortcut::eager_steps) ? format_of(c.path.storage).epsilon()
                                                    : margins::fp32_choice) {}

  [[nodiscard]] Ruling rule(const Tensors& outputs) const {
    const Values scales = quantize_.static_scale ? exact_.scales() : read_values(outputs["scales"]);
    if (auto mismatch = judge_scales(scales)) {
      const Values ideal = exact_.scales();
      return {std::move(mismatch), exact_.results(exact_.codes(ideal), ideal)};
    }
    const bool packed = quantize_.code_dtype() == DType::e2m1;
    std::optional<Mismatch> mismatch =
        judge_codes(flattened(packed ? unpack_fp4(outputs["codes"], 1) : outputs["codes"]), scales);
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
    if (quantize_.static_scale) return {};
    const auto wrong_for = [&](ScaleRounding rounding) {
      return find_in_pieces(std::ssize(scales), 1024, [&](Index first, Index count, auto& wrong) {
        for (Index i = first; i < first + count; ++i) {
          if (!suits(scales[i], maxima[i], rounding)) wrong.push_back(i);
        }
      });
    };
    const std::vector<Index> wrong = wrong_for(quantize_.rounding());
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
      if (quantize_.scales_are_powers() && wrong_for(rounding).empty())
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
    exact_.for_each_run(0, quantize_.rows * quantize_.n, [&](Index first, Index count, Index own) {
      if (own != block) return;
      for (const double x : exact_.x(first, count)) {
        if (std::abs(x) <= maximum) continue;
        fits |= maximum > 0 && suits(scale, maximum, quantize_.rounding());
        maximum = std::abs(x);
      }
    });
    return fits && scale_dtype_of(quantize_.scaling) == DType::fp32 &&
           !quantize_.scales_are_powers();
  }

  /// A quotient may come from a division or from a reciprocal, which may land on either side.
  [[nodiscard]] std::vector<Index> wrong_codes(const Tensor& all_codes, const Values& scales,
                                               Rounding rounding) const {
    const auto find = [&](Index first, Index count, std::vector<Index>& wrong) {
      const Values x = exact_.x(first, count);
      const Values codes = read_values(all_codes.slice(0, first, count));
      Values inner = x;
      exact_.for_each_run(first, count, [&](Index start, Index length, Index block) {
        exact_.divide(&inner[start], length, scales[block], 1 - reach_);
      });
      round_values({quantize_.code_dtype(), rounding}, inner.data(), inner.size());
      exact_.for_each_run(first, count, [&](Index start, Index length, Index block) {
        if (std::memcmp(&codes[start], &inner[start], length * sizeof(double)) == 0) return;
        for (Index i = start; i < start + length; ++i) {
          if (codes[i] == inner[i] || (scales[block] == 0 && std::isfinite(codes[i]))) continue;
          double outer = x[i];
          exact_.divide(&outer, 1, scales[block], 1 + reach_);
          if (codes[i] != round_value({quantize_.code_dtype(), rounding}, outer))
            wrong.push_back(first + i);
        }
      });
    };
    return find_in_pieces(all_codes.size(), Quantisation::piece, find);
  }

  [[nodiscard]] std::optional<Mismatch> judge_codes(const Tensor& stored,
                                                    const Values& scales) const {
    const std::vector<Index> wrong = wrong_codes(stored, scales, Rounding::nearest_even);
    if (wrong.empty()) return {};
    const Values codes = read_values(stored);
    const Index i = wrong[0];
    const double right = exact_.codes(scales)[i];
    const auto found = [&](Kind kind, std::string_view cause) {
      return Mismatch{kind,
                      fmt::format("{}: x = {:.8g} gets the code {}, not {}", cause,
                                  exact_.x(i, 1)[0], codes[i], right),
                      "codes", wrong};
    };
    if (!std::isfinite(codes[i]))
      return found(Kind::non_finite, std::abs(right) == quantize_.largest_code()
                                         ? "overflows where it must saturate"
                                         : "a code is not finite");
    if (wrong_codes(stored, scales, Rounding::ties_away).empty())
      return found(Kind::rounding, "rounds ties away from zero, not to even");
    if (wrong_codes(stored, scales, Rounding::toward_zero).empty())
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
        wrong_codes(make_tensor(DType::fp64, stored.shape, swapped), scales, Rounding::nearest_even)
            .empty())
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
