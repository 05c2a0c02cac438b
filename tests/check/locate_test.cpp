#include "support/support.h"

#include <opdiff/check/locate.h>

namespace opdiff::test {
namespace {

std::string where(const std::function<bool(Index head, Index row, Index column)>& is_wrong) {
  const TensorSpec spec{"out", DType::fp32, {4, 70, 64}, {"head", "row", "column"}};
  std::vector<Index> elements;
  for (Index i = 0; i < element_count(spec.shape); ++i) {
    const Shape index = unflatten(i, spec.shape);
    if (is_wrong(index[0], index[1], index[2])) elements.push_back(i);
  }
  return locate(spec, elements);
}

TEST(Locate, NamesAHeadARowATailAndATileEdge) {
  EXPECT_EQ(where([](Index head, Index, Index) { return head == 2; }),
            "4480 of 17920 elements, all at head 2");
  EXPECT_EQ(where([](Index head, Index row, Index) { return head == 1 && row == 9; }),
            "64 of 17920 elements, all at head 1, all at row 9");
  EXPECT_THAT(where([](Index, Index row, Index) { return row >= 64; }),
              HasSubstr("all at row 64..69 (the last, partial tile)"));
  EXPECT_THAT(where([](Index, Index, Index column) { return column % 16 == 15; }),
              HasSubstr("all at column % 16 = 15 (a tile edge)"));
  EXPECT_THAT(
      where([](Index, Index row, Index column) { return row == 3 || (row == 60 && column < 16); }),
      HasSubstr("80% at row 3"));
}

TEST(Locate, FindsNoClusterInScatteredErrors) {
  const Random random("scatter");
  EXPECT_THAT(where([&](Index head, Index row, Index column) {
                return random.below((((head * 70) + row) * 64) + column, 500) == 0;
              }),
              HasSubstr("no cluster"));
}

}  // namespace
}  // namespace opdiff::test
