#include <opdiff/tolerance/tensor_core.h>

#include <opdiff/core/convert.h>
#include <opdiff/core/errors.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/tolerance/tensor_core.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

// Every step is exact in doubles: a product has at most 48 bits, and a block's sum 33.
HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

constexpr Index largest_block = 32;
constexpr Index band = 16;  // rows that share the work on b

/// 2 to the exponent that the hardware sees: the format's lowest for a subnormal, and none for 0.
/// The cap lets infinities and NaNs pass through the sum.
template <class D>
HWY_INLINE hn::Vec<D> power_of(D d, hn::Vec<D> x, double smallest_normal) {
  const auto power =
      hn::Min(hn::Max(binade(d, x), hn::Set(d, smallest_normal)), hn::Set(d, 0x1p128));
  return hn::IfThenZeroElse(x == hn::Zero(d), power);
}

/// Cuts toward zero to `bits` fraction bits, within the range of fp32.
template <class D>
HWY_INLINE hn::Vec<D> cut_to_fp32(D d, hn::Vec<D> x, double epsilon) {
  const auto unit = hn::Max(power_of(d, x, 0x1p-126), hn::Set(d, 0x1p-126)) * hn::Set(d, epsilon);
  const auto cut = hn::Trunc(x * inverse_power(d, unit)) * unit;
  const auto infinity = hn::Set(d, std::numeric_limits<double>::infinity());
  return hn::IfThenElse(hn::Abs(x) >= hn::Set(d, 0x1p128), hn::CopySignToAbs(infinity, x), cut);
}

void add_blocks(const TensorCore& core, Index m, Index n, Index k, RowsOf<const double> a,
                RowsOf<const double> b, RowsOf<double> c) {
  const double operand_normal = format_of(core.operand).smallest_normal();
  const double sum_normal = format_of(core.accumulator).smallest_normal();
  const double aligned_epsilon = std::ldexp(1.0, -core.aligned_bits);
  const double result_epsilon = std::ldexp(1.0, -core.result_bits);
  const bool cuts = core.accumulator == DType::fp32;
  std::array<std::array<double, largest_block>, band> a_powers;
  std::array<double, largest_block * HWY_MAX_BYTES / sizeof(double)> b_powers;

  for (Index top = 0; top < m; top += band) {
    const Index rows = std::min(band, m - top);
    for (Index start = 0; start < k; start += core.block) {
      const Index terms = std::min<Index>(core.block, k - start);
      const auto a_row = [&](Index i) { return a.data + ((top + i) * a.stride) + start; };
      const auto c_row = [&](Index i) { return c.data + ((top + i) * c.stride); };
      for (Index i = 0; i < rows; ++i) {
        for_lanes(terms, [&](auto d, std::size_t t) HWY_ATTR {
          hn::StoreU(power_of(d, hn::LoadU(d, a_row(i) + t), operand_normal), d, &a_powers[i][t]);
        });
      }
      for_lanes(n, [&](auto d, std::size_t j) HWY_ATTR {
        const double* b_block = b.data + (start * b.stride) + j;
        const auto lanes = static_cast<Index>(hn::Lanes(d));
        for (Index t = 0; t < terms; ++t) {
          hn::StoreU(power_of(d, hn::LoadU(d, b_block + (t * b.stride)), operand_normal), d,
                     &b_powers[t * lanes]);
        }
        for (Index i = 0; i < rows; ++i) {
          const auto running = hn::LoadU(d, c_row(i) + j);
          auto largest = hn::Set(d, 0x1p-300);  // below any product; keeps the unit above 0
          for (Index t = 0; t < terms; ++t) {
            largest =
                hn::Max(largest, hn::Set(d, a_powers[i][t]) * hn::LoadU(d, &b_powers[t * lanes]));
          }
          largest = hn::Max(largest, power_of(d, running, sum_normal));
          const auto unit = largest * hn::Set(d, aligned_epsilon);
          const auto per_unit = inverse_power(d, unit);
          auto units = hn::Zero(d) + hn::Trunc(running * per_unit);  // an exact zero is +0
          for (Index t = 0; t < terms; ++t) {
            const auto product = hn::Set(d, a_row(i)[t]) * hn::LoadU(d, b_block + (t * b.stride));
            units = units + hn::Trunc(product * per_unit);
          }
          const auto sum = units * unit;
          hn::StoreU(cuts ? cut_to_fp32(d, sum, result_epsilon) : sum, d, c_row(i) + j);
        }
      });
      for (Index i = 0; i < rows && !cuts; ++i) round_values({core.accumulator}, c_row(i), n);
    }
  }
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(add_blocks);

std::string_view name_of(Gpu gpu) {
  return std::array{"v100", "a100", "ada", "h100", "b200"}.at(static_cast<std::size_t>(gpu));
}

std::optional<Gpu> gpu_of_capability(int capability) {
  if (capability == 70) return Gpu::v100;
  if (capability == 80 || capability == 86) return Gpu::a100;
  if (capability == 89) return Gpu::ada;
  if (capability == 90) return Gpu::h100;
  if (capability == 100) return Gpu::b200;
  return {};
}

std::optional<TensorCore> tensor_core(Gpu gpu, DType operand) {
  const bool hopper_or_later = gpu >= Gpu::h100;
  const int aligned_bits = hopper_or_later ? 25 : 24;
  if (gpu == Gpu::v100) {
    if (operand == DType::fp16) return TensorCore{operand, 4, 23, 23};
  } else if (operand == DType::fp16 || operand == DType::bf16) {
    return TensorCore{operand, hopper_or_later ? 16 : 8, aligned_bits, 23};
  } else if (operand == DType::tf32) {
    return TensorCore{operand, hopper_or_later ? 8 : 4, aligned_bits, 23};
  } else if (operand == DType::e4m3fn || operand == DType::e5m2) {
    if (gpu == Gpu::ada) return TensorCore{operand, 16, 13, 13};
    if (gpu == Gpu::h100) return TensorCore{operand, 32, 13, 13};
    if (gpu == Gpu::b200) return TensorCore{operand, 32, 25, 23};
  }
  return {};
}

TensorCore mma_sync_core(Gpu gpu, DType operand) {
  const bool widened = gpu >= Gpu::h100 && size_of(operand) == 1;
  std::optional<TensorCore> core = tensor_core(gpu, widened ? DType::fp16 : operand);
  if (!core)
    throw UsageError(std::string(name_of(gpu)) + " has no tensor core for " +
                     std::string(name_of(operand)));
  core->split_in_pairs = widened;
  return *core;
}

void multiply_add(const TensorCore& core, Index m, Index n, Index k, RowsOf<const double> a,
                  RowsOf<const double> b, RowsOf<double> c) {
  if (!core.split_in_pairs) {
    HWY_DYNAMIC_DISPATCH(add_blocks)(core, m, n, k, a, b, c);
    return;
  }
  constexpr Index group = 32;
  for (Index start = 0; start < k; start += group) {
    std::vector<double> a_group(m * group);
    std::vector<double> b_group(group * n);
    for (Index t = 0; t < std::min(group, k - start); ++t) {
      const Index place = (t / 2 % 2 * core.block) + (t / 4 * 2) + (t % 2);
      for (Index i = 0; i < m; ++i)
        a_group[(i * group) + place] = a.data[(i * a.stride) + start + t];
      std::copy_n(b.data + ((start + t) * b.stride), n, &b_group[place * n]);
    }
    std::vector<double> sums(m * n);
    HWY_DYNAMIC_DISPATCH(add_blocks)
    (core, m, n, group, {a_group.data(), group}, {b_group.data(), n}, {sums.data(), n});
    for (Index i = 0; i < m; ++i) {
      double* row = c.data + (i * c.stride);
      for (Index j = 0; j < n; ++j) row[j] += sums[(i * n) + j];
      round_values({core.accumulator}, row, n);
    }
  }
}

}  // namespace opdiff
#endif
