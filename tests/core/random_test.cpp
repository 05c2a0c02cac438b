#include "support/support.h"

#include <opdiff/core/hash.h>
#include <opdiff/core/random.h>

#if __has_include(<Random123/philox.h>)
#include <Random123/philox.h>
#endif

#include <cmath>
#include <numbers>

namespace opdiff::test {
namespace {

std::vector<double> normals(const Random& random, Index first, Index count) {
  std::vector<double> values(count);
  random.fill_normal(first, count, values.data());
  return values;
}

TEST(Random, AValueDependsOnItsIndexAlone) {
  const Random random("name");
  const std::vector<double> all = normals(random, 0, 1000);
  for (const SimdLevel level : all_simd_levels()) {
    const Limits limits(level);
    for (const Index first : {1, 3, 255, 257}) {
      EXPECT_EQ(normals(random, first, 1000 - first), std::vector(all.begin() + first, all.end()));
    }
  }
}

TEST(Random, TheBitsAreRandom123s) {
#if __has_include(<Random123/philox.h>)
  const auto low = [](std::uint64_t value) { return static_cast<std::uint32_t>(value); };
  const std::uint64_t key = hash_text("name");
  for (const Index counter : {Index{0}, Index{1}, Index{77}, (Index{5} << 32) + 3}) {
    const auto block =
        philox4x32_R(10, {{low(counter), low(counter >> 32), 0, 0}}, {{low(key), low(key >> 32)}});
    for (Index i = 0; i < 4; ++i) EXPECT_EQ(Random("name").bits((4 * counter) + i), block.v[i]);
  }
#else
  GTEST_SKIP() << "Random123 is not installed";
#endif
}

TEST(Random, StreamsDiffer) {
  const Random random("name");
  EXPECT_NE(normals(random, 0, 4), normals(random.stream("a"), 0, 4));
  EXPECT_NE(normals(random.stream("a"), 0, 4), normals(random.stream("b"), 0, 4));
  EXPECT_NE(normals(random, 0, 4), normals(random, Index{1} << 34, 4));
}

TEST(Random, NormalValuesAreTheQuantilesOfTheUniformOnes) {
  const Random random("name");
  const std::vector<double> values = normals(random, 0, 100000);
  const auto below = [](double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; };
  double mean = 0;
  for (Index i = 0; i < std::ssize(values); ++i) {
    const double slack = 0.002 * std::abs(values[i]);
    ASSERT_GE(random.uniform(i), below(values[i] - slack));
    ASSERT_LE(random.uniform(i), below(values[i] + slack));
    mean += random.uniform(i) / 100000;
  }
  EXPECT_NEAR(mean, 0.5, 0.005);
}

}  // namespace
}  // namespace opdiff::test
