#include "support/support.h"

#include <opdiff/targets/registry.h>

namespace opdiff::test {
namespace {

struct Account {
  std::string fault;
  Kind kind;
  std::string words;
};

std::vector<Account> accounts() {
  return {
      {"rope-other-pairing", Kind::pairing, " pairing; declared "},
      {"rope-backwards", Kind::direction, "the wrong way"},
      {"rope-next-position", Kind::offset, "it was given position"},
      {"rope-bf16-positions", Kind::precision, "holds its positions in bf16"},
      {"gemm-dropped-tail", Kind::tail, "terms along k"},
      {"gemm-scale-twice", Kind::scale, "applies b_scale twice"},
      {"gemm-tf32", Kind::precision,
       "declared fp32, behaves as tf32: it keeps 10 mantissa bits of a and b"},
      {"gemm-never-promoted", Kind::precision, "a running sum of about 11 that is cut toward zero"},
      {"gemm-overrun", Kind::out_of_bounds, "writes 1 element outside c"},
      {"attention-top-left", Kind::mask, "causal=bottom_right"},
      {"attention-wide-window", Kind::mask, "window="},
      {"attention-head-modulo", Kind::layout, "expects KV head"},
      {"attention-default-scale", Kind::scale, "scales the scores by"},
      {"attention-truncated", Kind::rounding, "toward zero"}};
}

class Faulty : public testing::TestWithParam<Account> {};

TEST_P(Faulty, FailsOnEachOfItsPathsWithItsCause) {
  const Report report = run(make_plan({.targets = {"faulty:" + GetParam().fault}}));
  ASSERT_FALSE(report.sections.empty());
  for (const Section& section : report.sections) {
    ASSERT_EQ(section.verdict, Verdict::failed) << shown(section);
    ASSERT_EQ(section.causes.size(), 1) << shown(section);
    const Cause& cause = section.causes.front();
    EXPECT_EQ(cause.finding.kind, GetParam().kind) << shown(section);
    EXPECT_THAT(cause.finding.message, HasSubstr(GetParam().words));

    for (const std::string& text : {cause.case_text, cause.smallest}) {
      if (text.empty()) continue;
      EXPECT_EQ(judge(kernel_of(section.target, section.op), text).status, Status::failed) << text;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Faulty, testing::ValuesIn(accounts()),
                         [](const auto& test) { return test_name(test.param.fault); });

TEST(FaultyTargets, TheOtherPairingIsNamedOnEveryPath) {
  const Kernel kernel = kernel_of("faulty:rope-other-pairing", "rope");
  for (const Path& path : all_paths()) {
    if (path.is_fp4()) continue;
    for (const auto& [declared, used] :
         {std::pair("half", "interleaved"), {"interleaved", "half"}}) {
      const Section section = quick_suite(
          kernel, path.name, {std::string("pairing=") + declared, "tokens=9", "heads=2"});
      ASSERT_EQ(section.verdict, Verdict::failed) << path.name;
      EXPECT_THAT(section.causes[0].finding.message,
                  HasSubstr(std::string("which is ") + used + " pairing; declared " + declared));
    }
  }
}

TEST(FaultyTargets, OneKeyTooManyShowsInALongWindow) {
  const Kernel kernel = kernel_of("faulty:attention-wide-window", "attention");
  const std::vector<std::vector<std::string>> requests = {
      {"causal=bottom_right", "q_len=1", "kv_len=8192", "window=4096"},
      {"causal=top_left", "window=9000"}};
  for (std::vector<std::string> settings : requests) {
    settings.insert(settings.end(), {"batch=1", "heads=1", "kv_groups=1", "dim=16"});
    const Section section = quick_suite(kernel, "fp8", settings);
    ASSERT_EQ(section.verdict, Verdict::failed);
    EXPECT_EQ(section.causes[0].finding.kind, Kind::mask) << shown(section);
  }
}

TEST(FaultyTargets, ANumericFailureShowsItsWorstElementsAndTheirCluster) {
  const CaseResult result =
      judge(kernel_of("faulty:gemm-narrow-edge", "gemm"), "gemm path=bf16 m=40 n=67 k=300");
  ASSERT_THAT(kinds_of(result), ElementsAre("unexplained"));
  const Finding& finding = result.findings[0];
  EXPECT_THAT(finding.cluster, HasSubstr("all at n 64..66 (the last, partial tile)"));
  ASSERT_EQ(finding.worst.size(), 5);
  for (const WrongElement& element : finding.worst) {
    EXPECT_GE(element.index[1], 64);
    EXPECT_GT(element.absolute_error, 0);
    EXPECT_DOUBLE_EQ(element.relative_error,
                     std::abs((element.observed - element.expected) / element.expected));
  }
}

}  // namespace
}  // namespace opdiff::test
