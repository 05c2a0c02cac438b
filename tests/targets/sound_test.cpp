#include "support/support.h"

namespace opdiff::test {
namespace {

class Sound : public WithTarget, public testing::WithParamInterface<std::string> {
  void SetUp() override { require(GetParam()); }
};

TEST_P(Sound, PassesTheQuickTier) {
  const Report report = run(make_plan({.targets = {GetParam()}}));
  ASSERT_FALSE(report.sections.empty());
  for (const Section& section : report.sections) {
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
    EXPECT_GT(section.count(Status::passed) * 100, std::ssize(section.results) * 99)
        << shown(section);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Sound,
                         testing::Values("cpu", "emulated:a100", "emulated:ada", "emulated:h100",
                                         "emulated:b200", "onednn", "ggml"),
                         [](const auto& test) { return test_name(test.param); });

// The reproducers of docs/targets.md.

class Ggml : public WithTarget {
  void SetUp() override { require("ggml"); }
};

TEST_F(Ggml, SumsInFp16WithFewQueriesAndInFp32WithMany) {
  const Kernel kernel = kernel_of("ggml", "attention");
  const std::string rest = " batch=1 heads=2 kv_len=500 dim=64 out_dtype=fp32 layout=blhd";
  EXPECT_EQ(judge(kernel, "attention path=fp16 q_len=1" + rest).status, Status::failed);
  EXPECT_EQ(judge(kernel, "attention path=fp16 q_len=63" + rest).status, Status::failed);
  EXPECT_EQ(judge(kernel, "attention path=fp16-accum q_len=1" + rest).status, Status::passed);
  EXPECT_EQ(judge(kernel, "attention path=fp16-strict q_len=64" + rest).status, Status::passed);
}

TEST_F(Ggml, ASoftcapGivesWeightToThePaddingOfItsLastTileUnlessThereIsAMask) {
  const std::string rest = " path=fp32 batch=1 heads=2 dim=32 softcap=5 out_dtype=fp32 layout=blhd";
  const Kernel direct = kernel_of("ggml:direct", "attention");
  EXPECT_EQ(judge(direct, "attention q_len=64 kv_len=70" + rest).status, Status::failed);
  EXPECT_EQ(judge(direct, "attention q_len=64 kv_len=128" + rest).status, Status::passed);
  EXPECT_EQ(judge(direct, "attention q_len=63 kv_len=70" + rest).status, Status::passed);
  EXPECT_EQ(judge(kernel_of("ggml", "attention"), "attention q_len=64 kv_len=70" + rest).status,
            Status::passed);
}

TEST_F(Ggml, ItsTanhGeluIsATableOverFp16) {
  const std::string rest = " rows=16 n=64 activation=gelu_tanh";
  EXPECT_EQ(judge(kernel_of("ggml", "glu"), "glu path=fp32" + rest).status, Status::failed);
  EXPECT_EQ(judge(kernel_of("ggml", "glu"), "glu path=fp32-approx" + rest).status, Status::passed);
}

TEST_F(Ggml, IsOnlyNotedWhenItRunsByDefaultAndDeclines) {
  Request request{.cases = {"gemm path=fp16 m=3 n=5 k=7 alpha=2"}};
  const Report by_default = run(make_plan(request));
  EXPECT_EQ(by_default.verdict(), Verdict::passed);
  EXPECT_THAT(by_default.not_covered,
              testing::Contains("ggml gemm fp16: does not take the option alpha"));
  request.targets = {"cpu", "ggml"};
  EXPECT_EQ(run(make_plan(request)).verdict(), Verdict::unjudged);
}

class OneDnn : public WithTarget {
  void SetUp() override { require("onednn"); }
};

TEST_F(OneDnn, ABinaryPostOpIsMisplacedByAPaddedBatchStride) {
  const std::string text = "gemm path=fp32 m=4 n=20 k=8 batch=2 bias=true";
  EXPECT_EQ(judge(kernel_of("onednn:direct", "gemm"), text + " pad=1").status, Status::failed);
  EXPECT_EQ(judge(kernel_of("onednn:direct", "gemm"), text).status, Status::passed);
  EXPECT_EQ(judge(kernel_of("onednn", "gemm"), text + " pad=1").status, Status::passed);
}

TEST_F(OneDnn, ItsLogarithmIsGoodTo18Bits) {
  const Kernel kernel = kernel_of("onednn", "softmax");
  EXPECT_EQ(judge(kernel, "softmax path=fp32 rows=257 n=11 log=true").status, Status::failed);
  EXPECT_EQ(judge(kernel, "softmax path=fp32-approx rows=257 n=11 log=true").status,
            Status::passed);
}

TEST_F(OneDnn, AColumnMajorResultOfOneRowIsRefusedWhenItRuns) {
  const std::string text = "gemm path=fp32 m=1 n=3 k=2 trans_c=true";
  EXPECT_THAT(kinds_of(judge(kernel_of("onednn:direct", "gemm"), text)), ElementsAre("crash"));
  EXPECT_EQ(judge(kernel_of("onednn", "gemm"), text).status, Status::passed);
}

}  // namespace
}  // namespace opdiff::test
