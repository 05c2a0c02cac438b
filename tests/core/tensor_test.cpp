#include "support/support.h"

#include <opdiff/core/hash.h>

namespace opdiff::test {
namespace {

Tensor two_by_three(DType dtype) { return make_tensor(dtype, {2, 3}, {1, 2, 3, 4, 5, 6}); }

TEST(Tensor, ViewsReadInRowMajorOrder) {
  for (const DType dtype :
       {DType::e4m3fn, DType::bf16, DType::fp32, DType::fp64, DType::int32, DType::int64}) {
    const Tensor tensor = two_by_three(dtype);
    EXPECT_THAT(read_values(tensor[1]), ElementsAre(4, 5, 6));
    EXPECT_THAT(read_values(tensor[1][2]), ElementsAre(6));
    EXPECT_THAT(read_values(tensor.slice(1, 1, 2)), ElementsAre(2, 3, 5, 6));
    EXPECT_THAT(read_values(tensor.swap_axes(0, 1)), ElementsAre(1, 4, 2, 5, 3, 6));
    EXPECT_THAT(read_values(broadcast(tensor[1], {2, 2})), ElementsAre(4, 4, 4, 4));
  }
}

TEST(Tensor, WritingAViewLeavesTheRest) {
  const Tensor tensor = two_by_three(DType::fp16);
  write_values(std::vector<double>{8, 9}.data(), tensor.slice(1, 1, 1));
  EXPECT_THAT(read_values(tensor), ElementsAre(1, 8, 3, 4, 9, 6));
}

TEST(Tensor, MismatchesAreRefusedWithTheirValues) {
  EXPECT_EQ(
      refusal([] { copy_elements(two_by_three(DType::fp16), Tensor::empty(DType::fp32, {6})); }),
      "cannot copy fp16 [2, 3] into fp32 [6]");
  EXPECT_EQ(refusal([] { make_tensor(DType::fp16, {3}, {1, 2}); }),
            "2 values do not fill the shape [3]");
}

TEST(Tensor, EvenlySpacedIndicesIncludeBothEnds) {
  EXPECT_THAT(evenly_spaced(10, 4), ElementsAre(0, 3, 6, 9));
  EXPECT_THAT(evenly_spaced(2, 4), ElementsAre(0, 1));
  EXPECT_THAT(evenly_spaced(0, 4), IsEmpty());
}

TEST(Tensor, TheHashFollowsValuesAndShapeButNotStrides) {
  const auto hash = [](const Tensor& tensor) {
    Tensors tensors;
    tensors.assign("x", tensor);
    return hash_tensors(tensors);
  };
  const Tensor transposed = two_by_three(DType::bf16).swap_axes(0, 1);
  EXPECT_EQ(hash(transposed), hash(make_tensor(DType::bf16, {3, 2}, {1, 4, 2, 5, 3, 6})));
  EXPECT_NE(hash(transposed), hash(make_tensor(DType::bf16, {2, 3}, {1, 4, 2, 5, 3, 6})));
  EXPECT_NE(hash(transposed), hash(make_tensor(DType::bf16, {3, 2}, {1, 4, 2, 5, 3, 7})));
}

}  // namespace
}  // namespace opdiff::test
