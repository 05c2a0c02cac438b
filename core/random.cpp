#include <opdiff/core/random.h>

#include <opdiff/core/hash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/core/random.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw. A test holds it to their Random123. A lane
/// takes a counter, and gives four words as fractions of 2^32. Each word is the low half of its
/// lane. Several vectors go side by side, since each round waits for the last.
template <std::size_t Vectors>
HWY_INLINE void philox(std::uint64_t key, std::uint64_t counter, double* values) {
  const hn::ScalableTag<double> d;
  const hn::RebindToUnsigned<decltype(d)> u;
  const hn::ScalableTag<std::uint32_t> halves;
  const auto times = [&](std::uint32_t factor, auto word) HWY_ATTR {
    return hn::MulEven(hn::BitCast(halves, word), hn::Set(halves, factor));
  };
  std::array<std::array<hn::Vec<decltype(u)>, 4>, Vectors> words;
  for (std::size_t i = 0; i < Vectors; ++i) {
    const auto own = hn::Iota(u, 0) + hn::Set(u, counter + (i * hn::Lanes(u)));
    words[i] = {own, hn::ShiftRight<32>(own), hn::Zero(u), hn::Zero(u)};
  }
#pragma GCC unroll 10
  for (std::uint64_t round = 0; round < 10; ++round) {
    for (auto& x : words) {
      const auto first = times(0xD2511F53, x[0]);
      const auto second = times(0xCD9E8D57, x[2]);
      x[0] = hn::ShiftRight<32>(second) ^ x[1] ^ hn::Set(u, key + (round * 0x9E3779B9));
      x[1] = second;
      x[2] = hn::ShiftRight<32>(first) ^ x[3] ^ hn::Set(u, (key >> 32) + (round * 0xBB67AE85));
      x[3] = first;
    }
  }
  // In the mantissa of 2^20, a word counts units of 2^-32. Half a unit is added.
  const auto fraction = [&](auto word) HWY_ATTR {
    return (hn::BitCast(d, word & hn::Set(u, 0xFFFFFFFF)) | hn::Set(d, 0x1p20)) -
           hn::Set(d, 0x1p20 - 0x1p-33);
  };
  for (const auto& x : words) {
    hn::StoreInterleaved4(fraction(x[0]), fraction(x[1]), fraction(x[2]), fraction(x[3]), d,
                          values);
    values += 4 * hn::Lanes(d);
  }
}

/// The words [first, first + count) of a stream.
HWY_FLATTEN void draw_uniform(std::uint64_t key, Index first, Index count, double* values) {
  constexpr Index vectors = 4;
  const auto batch = static_cast<Index>(4 * hn::Lanes(hn::ScalableTag<double>()));
  for (Index done = 0; done < count;) {
    const Index skipped = (first + done) % 4;
    for (; skipped == 0 && done + (vectors * batch) <= count; done += vectors * batch)
      philox<vectors>(key, (first + done) / 4, values + done);
    if (done == count) return;
    std::array<double, HWY_MAX_BYTES / sizeof(double) * 4> part;
    philox<1>(key, (first + done) / 4, part.data());
    const Index taken = std::min(batch - skipped, count - done);
    std::copy_n(&part[skipped], taken, values + done);
    done += taken;
  }
}

/// With x = 2u - 1, the quantile is x times a smooth function of sqrt(2 - ln(1 - x^2)), here a
/// least-squares polynomial. In one loop, the chain of steps would be too long to overlap the next.
void uniform_to_normal(Index count, double* values) {
  std::array<double, 256> steps;
  for (Index done = 0; done < count; done += std::ssize(steps)) {
    const Index length = std::min(std::ssize(steps), count - done);
    double* own = values + done;
    for_lanes(length, [&](auto d, std::size_t i) HWY_ATTR {
      const auto constant = [&](double value) HWY_ATTR { return hn::Set(d, value); };
      const hn::RebindToUnsigned<decltype(d)> u;
      const auto one = constant(1);
      const auto x = (hn::LoadU(d, own + i) * constant(2)) - one;
      const auto tail = (one - x) * (one + x);
      const auto power = binade(d, tail);
      const auto field = hn::BitCast(d, hn::ShiftRight<52>(hn::BitCast(u, power)));
      const auto exponent = hn::Or(field, constant(0x1p52)) - constant(0x1p52 + 1023);
      const auto s = (tail - power) / (tail + power);
      const auto atanh = s * (one + (s * s * (constant(1.0 / 3) + (s * s * constant(0.2)))));
      hn::StoreU(x, d, own + i);
      hn::StoreU(constant(2) - (exponent * constant(std::numbers::ln2)) - atanh - atanh, d,
                 &steps[i]);
    });
    for_lanes(length, [&](auto d, std::size_t i) HWY_ATTR {
      const auto t = hn::Sqrt(hn::LoadU(d, &steps[i]));
      auto factor = hn::Set(d, -0.00353862168);
      for (const double next : {0.0778403247, -0.653948688, 2.61295179, -3.39690870, 2.39128545})
        factor = factor * t + hn::Set(d, next);
      hn::StoreU(hn::LoadU(d, own + i) * factor, d, own + i);
    });
  }
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(draw_uniform);
HWY_EXPORT(uniform_to_normal);

Random::Random(std::string_view name) : key_(hash_text(name)) {}

Random Random::stream(std::string_view label) const { return Random(hash_text(label, key_)); }

double Random::uniform(Index index) const {
  // A vector of counters costs no more than one, and callers mostly ask for neighbours in turn.
  constexpr Index run = 32;
  thread_local struct {
    std::uint64_t key = 0;
    Index first = -1;
    std::array<double, run> values{};
  } latest;
  const Index first = index & -run;
  if (latest.key != key_ || latest.first != first) {
    fill_uniform(first, run, latest.values.data());
    latest.key = key_;
    latest.first = first;
  }
  return latest.values[index - first];
}

std::uint32_t Random::bits(Index index) const {
  return static_cast<std::uint32_t>(uniform(index) * 0x1p32);
}

Index Random::below(Index index, Index bound) const {
  return static_cast<Index>((bits(index) * static_cast<std::uint64_t>(bound)) >> 32);
}

double Random::sign(Index index) const { return std::copysign(1.0, uniform(index) - 0.5); }

std::vector<Index> Random::shuffled(Index count) const {
  std::vector<Index> order(count);
  for (Index i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[below(i, i + 1)]);
  }
  return order;
}

void Random::fill_uniform(Index first, Index count, double* values) const {
  HWY_DYNAMIC_DISPATCH(draw_uniform)(key_, first, count, values);
}

void Random::fill_normal(Index first, Index count, double* values) const {
  fill_uniform(first, count, values);
  HWY_DYNAMIC_DISPATCH(uniform_to_normal)(count, values);
}

}  // namespace opdiff
#endif
