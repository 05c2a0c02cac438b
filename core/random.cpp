#include <opdiff/core/random.h>

#include <opdiff/core/hash.h>

#include <algorithm>
#include <array>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/core/random.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// Philox4x32-10, of Salmon, Moraes, Dror and Shaw. A test holds it to their Random123.
HWY_INLINE void philox(std::uint64_t key, std::uint64_t counter, std::uint32_t* words) {
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  std::array<std::uint32_t, 4> x = {low(counter), low(counter >> 32), 0, 0};
#pragma GCC unroll 10
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = 0xD2511F53ULL * x[0];
    const std::uint64_t second = 0xCD9E8D57ULL * x[2];
    x = {low(second >> 32) ^ x[1] ^ (low(key) + round * 0x9E3779B9U), low(second),
         low(first >> 32) ^ x[3] ^ (low(key >> 32) + round * 0xBB67AE85U), low(first)};
  }
  for (std::size_t lane = 0; lane < 4; ++lane) words[lane] = x[lane];
}

/// The words [first, first + count) of a stream, as fractions of 2^32. A counter gives four.
HWY_FLATTEN void draw_uniform(std::uint64_t key, Index first, Index count, double* values) {
  constexpr Index batch = 256;
  std::array<std::uint32_t, batch> words;
  for (Index done = 0; done < count;) {
    const Index counter = (first + done) / 4;
    const Index skipped = (first + done) % 4;
    const Index taken = std::min(batch - skipped, count - done);
    for (Index i = 0; i < ceil_div(skipped + taken, 4); ++i)
      philox(key, counter + i, &words[4 * i]);
    for (Index i = 0; i < taken; ++i) values[done + i] = (words[skipped + i] + 0.5) * 0x1p-32;
    done += taken;
  }
}

/// With x = 2u - 1, the quantile is x times a smooth function of sqrt(2 - ln(1 - x^2)), here a
/// least-squares polynomial.
void uniform_to_normal(Index count, double* values) {
  for_lanes(count, [&](auto d, std::size_t i) HWY_ATTR {
    const auto constant = [&](double value) HWY_ATTR { return hn::Set(d, value); };
    const hn::RebindToUnsigned<decltype(d)> u;
    const auto one = constant(1);
    const auto x = (hn::LoadU(d, values + i) * constant(2)) - one;
    const auto tail = (one - x) * (one + x);

    const auto power = binade(d, tail);
    const auto field = hn::ShiftRight<52>(hn::BitCast(u, power));
    const auto exponent = hn::Or(hn::BitCast(d, field), constant(0x1p52)) - constant(0x1p52 + 1023);
    const auto s = (tail - power) / (tail + power);
    const auto atanh = s * (one + (s * s * (constant(1.0 / 3) + (s * s * constant(0.2)))));
    const auto t = hn::Sqrt(constant(2) - (exponent * constant(std::numbers::ln2)) - atanh - atanh);

    auto factor = constant(-0.00353862168);
    for (const double next : {0.0778403247, -0.653948688, 2.61295179, -3.39690870, 2.39128545}) {
      factor = factor * t + constant(next);
    }
    hn::StoreU(x * factor, d, values + i);
  });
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
  double value = 0;
  fill_uniform(index, 1, &value);
  return value;
}

std::uint32_t Random::bits(Index index) const {
  return static_cast<std::uint32_t>(uniform(index) * 0x1p32);
}

Index Random::below(Index index, Index bound) const {
  return static_cast<Index>((bits(index) * static_cast<std::uint64_t>(bound)) >> 32);
}

double Random::sign(Index index) const { return uniform(index) < 0.5 ? -1 : 1; }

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
