#include "support/support.h"

#include <opdiff/core/hash.h>
#include <opdiff/fixtures/files/files.h>

namespace opdiff::test {
namespace {

Tensor two_by_three(DType dtype) { return make_tensor(dtype, {2, 3}, {1, 2, 3, 4, 5, 6}); }

// Found by fuzzing: a null pointer reached memcpy.
TEST(Tensor, AStoredOneWithNoElementsIsNarrowed) {
  const StoredTensor stored{
      .dtype = DType::fp64, .shape = {0, 3}, .read = [](std::byte*, std::size_t) {}};
  EXPECT_THAT(read_as(stored, DType::bf16, {0, 3}).shape, ElementsAre(0, 3));
}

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

TEST(Tensor, CopiesBetweenAnyOrdersOfAxesKeepEveryElement) {
  // The last is large enough to be shared between threads.
  for (const auto& [dtype, shape] :
       std::vector<std::pair<DType, Shape>>{{DType::uint8, {3, 70, 37}},
                                            {DType::fp16, {67, 1, 17}},
                                            {DType::int32, {5, 9, 66}},
                                            {DType::int64, {2, 601, 450}}}) {
    const Index modulus = dtype == DType::uint8 ? 251 : 2039;
    std::vector<double> values(element_count(shape));
    for (Index i = 0; i < std::ssize(values); ++i) values[i] = static_cast<double>(i % modulus);
    const Tensor whole = make_tensor(dtype, shape, values);
    std::vector<std::size_t> order = {0, 1, 2};
    do {
      const Tensor from = whole.slice(2, 1, shape[2] - 2).permute(order);
      std::vector<double> expected;
      for (Index i = 0; i < from.shape[0]; ++i) {
        for (Index j = 0; j < from.shape[1]; ++j) {
          for (Index k = 0; k < from.shape[2]; ++k)
            expected.push_back(
                values[1 + (i * from.strides[0]) + (j * from.strides[1]) + (k * from.strides[2])]);
        }
      }
      const Tensor copy = copy_of(from);
      EXPECT_TRUE(read_values(copy) == expected);
      const Tensor back = copy_of(whole).slice(2, 0, shape[2] - 2).permute(order);
      copy_elements(copy, back);
      EXPECT_THAT(differing_elements(back, from), IsEmpty());
      copy.data[copy.bytes() - 1] ^= std::byte{1};
      EXPECT_THAT(differing_elements(copy, from), ElementsAre(copy.size() - 1));
    } while (std::ranges::next_permutation(order).found);
  }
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
