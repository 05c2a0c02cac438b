#include "support/support.h"

#include <cfenv>
#include <cmath>
#include <stdexcept>

namespace opdiff::test {
namespace {

constexpr auto gemm = "gemm path=bf16 m=20 n=24 k=16 pad=1";

void set_element(const Tensor& tensor, Index offset, double value) {
  write_values(
      &value,
      {tensor.data + (offset * static_cast<Index>(size_of(tensor.dtype))), tensor.dtype, {1}, {1}});
}

TEST(Guards, CatchAWriteBeforeBetweenAndAfterTheRows) {
  const std::vector<std::pair<Index, std::string>> places = {
      {-1, "1 before its start"},
      {24, "in the padding"},
      {(19 * 27) + 24, "1 past its last element"},
      {(19 * 27) + 23 + 3000, "3000 past its last element"}};
  for (const auto& place : places) {
    const CaseResult result =
        judge(cpu_then("gemm", [&](const Tensors&,
                                   const Tensors& out) { set_element(out["c"], place.first, 0); }),
              gemm);
    ASSERT_THAT(kinds_of(result), ElementsAre("out-of-bounds"));
    EXPECT_THAT(result.findings[0].message, HasSubstr(place.second));
  }
}

TEST(Guards, CatchAWriteNextToAnInput) {
  const Kernel kernel =
      cpu_then("gemm", [](const Tensors& in, const Tensors&) { set_element(in["b"], -3, 0); });
  EXPECT_THAT(kinds_of(judge(kernel, gemm)), ElementsAre("out-of-bounds"));
}

TEST(Guards, CatchAChangedInput) {
  const CaseResult result = judge(
      cpu_then("gemm", [](const Tensors& in, const Tensors&) { set_element(in["a"], 17 + 2, 99); }),
      gemm);
  ASSERT_THAT(kinds_of(result), ElementsAre("input-modified"));
  EXPECT_THAT(result.findings[0].worst[0].index, ElementsAre(1, 2));
}

TEST(Guards, CatchAnUnwrittenRowInEveryFormat) {
  Kernel kernel = kernel_of("cpu", "rope");
  kernel.run = [sound = kernel.run](const Case& c, const Tensors& inputs, const Tensors& outputs) {
    const Tensor before = Tensor::empty(outputs["y"].dtype, outputs["y"][7].shape);
    copy_elements(outputs["y"][7], before);
    Outcome outcome = sound(c, inputs, outputs);
    copy_elements(before, outputs["y"][7]);
    return outcome;
  };
  for (const std::string path : {"fp32", "bf16", "fp16", "fp8"}) {
    const CaseResult result =
        judge(kernel, "rope tokens=9 heads=2 dim=8 pairing=half path=" + path);
    ASSERT_THAT(kinds_of(result), ElementsAre("unwritten"));
    EXPECT_EQ(result.findings[0].cluster, "16 of 144 elements, all at token 7");
  }
}

TEST(Guards, ReadingPoisonShowsEvenWhenItIsMultipliedByZero) {
  Kernel reads_c = kernel_of("cpu", "gemm");
  reads_c.run = [sound = reads_c.run](const Case& c, const Tensors& inputs,
                                      const Tensors& outputs) {
    const std::vector<double> old = read_values(outputs["c"]);
    Outcome outcome = sound(c, inputs, outputs);
    change_values(outputs["c"], [&](Index i, double x) { return x + (0 * old[i]); });
    return outcome;
  };
  EXPECT_THAT(kinds_of(judge(reads_c, gemm)), testing::Contains("non-finite"));

  const Kernel reads_padding = cpu_then("gemm", [](const Tensors& in, const Tensors& out) {
    const double beyond = read_values(in["a"][0].slice(0, 16, 1))[0];
    change_values(out["c"], [&](Index, double x) { return x + (0 * beyond); });
  });
  EXPECT_THAT(kinds_of(judge(reads_padding, gemm)), testing::Contains("non-finite"));
}

/// Multiplies one element by `factor` on the second call alone.
Kernel unsteady(double factor, bool deterministic) {
  Kernel kernel =
      cpu_then("gemm", [=, calls = std::make_shared<int>(0)](const Tensors&, const Tensors& out) {
        if (++*calls == 2)
          change_values(out["c"], [=](Index i, double x) { return i == 5 ? x * factor : x; });
      });
  kernel.deterministic = deterministic;
  return kernel;
}

TEST(Repeats, EachOneIsJudged) {
  EXPECT_THAT(kinds_of(judge(unsteady(2, false), gemm)), ElementsAre("unexplained"));
}

TEST(Repeats, OtherBitsFailOnlyAKernelThatClaimsDeterminism) {
  constexpr auto fp32 = "gemm path=fp32 m=20 n=24 k=16";
  const CaseResult free = judge(unsteady(1 + 0x1p-23, false), fp32);
  EXPECT_EQ(free.status, Status::passed);
  EXPECT_TRUE(free.repeats_differ);
  EXPECT_THAT(kinds_of(judge(unsteady(1 + 0x1p-23, true), fp32)), ElementsAre("nondeterminism"));
}

TEST(Guards, AnExceptionIsACrashFinding) {
  const CaseResult result = judge(
      cpu_then("gemm", [](const Tensors&, const Tensors&) { throw std::runtime_error("no luck"); }),
      gemm);
  ASSERT_THAT(kinds_of(result), ElementsAre("crash"));
  EXPECT_EQ(result.findings[0].message, "throws: no luck");
}

TEST(Guards, TheRoundingModeIsPutBack) {
  judge(cpu_then("gemm", [](const Tensors&, const Tensors&) { std::fesetround(FE_UPWARD); }), gemm);
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

}  // namespace
}  // namespace opdiff::test
