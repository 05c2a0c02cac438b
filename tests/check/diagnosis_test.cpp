#include "support/support.h"

#include <opdiff/check/verify.h>
#include <opdiff/report/text.h>

#include <set>

namespace opdiff::test {
namespace {

Cause cause_of(const std::string& fault, const std::string& path,
               const std::vector<std::string>& settings = {}) {
  const Report report = run(
      make_plan({.targets = {"faulty:" + fault}, .paths = {path}, .sweep = parse_sweep(settings)}));
  EXPECT_EQ(report.sections.at(0).causes.size(), 1) << to_text(report);
  return report.sections[0].causes.at(0);
}

TEST(Diagnosis, GivesTheDeclarationUnderWhichTheKernelIsRight) {
  EXPECT_EQ(cause_of("rope-always-interleaved", "bf16", {"pairing=half"}).advice,
            "pairing=interleaved");
  // This one is wrong whatever it is told.
  EXPECT_EQ(cause_of("rope-other-pairing", "bf16", {"pairing=half"}).advice, "");
  EXPECT_EQ(cause_of("attention-top-left", "bf16").advice, "causal=top_left");
  EXPECT_EQ(cause_of("glu-tanh-for-erf", "bf16").advice, "activation=gelu_tanh");
  EXPECT_EQ(cause_of("gemm-fp16-sums", "fp16").advice, "path=fp16-accum");
  EXPECT_EQ(cause_of("gemm-dropped-tail", "bf16").advice, "");
}

TEST(Diagnosis, SaysUnexplainedWhereNothingFits) {
  EXPECT_EQ(cause_of("glu-quick-gelu", "bf16").finding.kind, Kind::unexplained);
}

TEST(Diagnosis, TwoFaultsGiveTwoCauses) {
  const Kernel overrun = kernel_of("faulty:gemm-overrun", "gemm");
  Kernel both = overrun;
  both.run = [&, tail = kernel_of("faulty:gemm-dropped-tail", "gemm")](
                 const Case& c, const Tensors& inputs, const Tensors& outputs) {
    overrun.run(c, inputs, outputs);
    return tail.run(c, inputs, outputs);
  };
  const Section section = quick_suite(both, "bf16", {"beta=0"});
  ASSERT_EQ(section.causes.size(), 2) << shown(section);
  EXPECT_EQ(section.causes[0].finding.kind, Kind::out_of_bounds);
  EXPECT_EQ(section.causes[1].finding.kind, Kind::tail);
}

TEST(Diagnosis, NamesTheFaultInACallersOwnResult) {
  const Case c = read_case("gemm path=fp32 m=20 n=30 k=64");
  const Tensors inputs = find_operator("gemm").fixtures.inputs_of(c);
  Tensors outputs;
  outputs.assign("c", Tensor::empty(DType::fp32, {20, 30}));
  kernel_of("faulty:gemm-tf32", "gemm").run(c, inputs, outputs);
  const Report report = verify(find_operator("gemm"), {"gemm"}, {{}, inputs}, {{outputs["c"]}});
  EXPECT_THAT(report.cause(), HasSubstr("declared fp32, behaves as tf32"));
}

TEST(Shrinking, FindsTheSmallestCaseAndItsTrigger) {
  const Cause cause = cause_of("gemm-long-tail", "bf16");
  EXPECT_EQ(cause.trigger, "k > 1024 and k % 8 != 0");
  EXPECT_THAT(cause.smallest, testing::ContainsRegex("m=[1-3] n=[1-3] k=1025 inputs"));
  EXPECT_EQ(cause_of("attention-top-left", "bf16").trigger,
            "causal=bottom_right and kv_len != q_len");
  EXPECT_THAT(cause_of("rope-one-token", "bf16").trigger, HasSubstr("tokens == 1"));
}

TEST(Shrinking, KeepsToTheKernelsLimitsAndItsCapOnShapes) {
  for (const char* limit : {"multiple_of.k=12", "max_shapes=6"}) {
    std::set<std::string> shapes;
    const Kernel faulty = kernel_of("faulty:gemm-slight-gain", "gemm");
    const auto function = [&](const Call& call) {
      shapes.insert(call.text("m") + ' ' + call.text("n") + ' ' + call.text("k"));
      EXPECT_TRUE(limit[1] == 'a' || call.size("k") % 12 == 0);
      return faulty.run(call.c, call.inputs, call.outputs);
    };
    const Report report = run(make_plan(
        {}, "own", {{parse_statement(std::string("gemm path=fp32 ") + limit), function}}));
    EXPECT_THAT(report.kinds(), ElementsAre(Kind::scale));
    EXPECT_TRUE(limit[1] == 'u' || shapes.size() <= 6);
  }
}

}  // namespace
}  // namespace opdiff::test
