// Only in the preset `threads`: that ThreadSanitizer sees our races, and nothing else.
#include "support/support.h"

#include <opdiff/core/threads.h>

#include <numeric>

namespace opdiff::test {
namespace {

void race(Index outer) {
  const Limits two(all_simd_levels().back(), 2);
  std::vector<Index> sums(outer * 8);
  parallel_for(outer, [&](Index i) { parallel_for(2, [&](Index j) { sums[i * 8] += j; }); });
}

TEST(Threads, APlantedRaceIsCaught) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(race(1), "ThreadSanitizer: data race");
  EXPECT_DEATH(race(2), "ThreadSanitizer: data race");
}

TEST(Threads, WorkThatIsHandedOverAndBackIsNoRace) {
  const Limits two(all_simd_levels().back(), 2);
  std::vector<Index> values(100, 1);
  for (int round = 0; round < 2; ++round) parallel_for(100, [&](Index i) { values[i] += i; });
  EXPECT_EQ(std::reduce(values.begin(), values.end()), 10000);
}

}  // namespace
}  // namespace opdiff::test
