#include "support/support.h"

#include <opdiff/jobs/selftest/selftest.h>
#include <opdiff/targets/registry.h>

#include <fstream>
#include <set>

namespace opdiff::test {
namespace {

std::string remarks_on(const std::vector<Score>& scores) {
  std::string text;
  for (const Score& score : scores) text += remark_on(score);
  return text;
}

TEST(Selftest, TheCatalogueCoversEveryOperatorAndKind) {
  std::set<Kind> kinds;
  std::set<std::string> ops;
  for (const variants::Specimen& specimen : all_specimens()) {
    if (specimen.kinds.empty()) continue;
    kinds.insert(specimen.kinds[0]);
    ops.insert(specimen.kernel.op);
  }
  EXPECT_EQ(kinds.size(), static_cast<std::size_t>(Kind::unexplained));
  EXPECT_EQ(ops.size(), all_operators().size());
}

TEST(SelftestSweep, CatchesAndNamesTheFaults) {
  const std::vector<Score> scores =
      run_selftest({.request = {.targets = {"faulty:"}}, .asks_rivals = false});
  const auto percent = [&](std::string_view outcome) {
    return 100.0 * static_cast<double>(std::ranges::count(scores, outcome, &Score::outcome)) /
           static_cast<double>(scores.size());
  };
  EXPECT_GE(scores.size(), 120);
  EXPECT_LE(percent("missed"), 5) << remarks_on(scores);
  EXPECT_GE(percent("named"), 90) << remarks_on(scores);
  EXPECT_LE(percent("misnamed"), 2) << remarks_on(scores);
}

TEST(SelftestSweep, PassesTheSoundKernels) {
  const std::vector<Score> scores =
      run_selftest({.request = {.targets = {"sound:"}}, .asks_rivals = false});
  EXPECT_GE(scores.size(), 40);
  EXPECT_EQ(remarks_on(scores), "");
}

TEST(Selftest, SumsOfEqualTermsAndAStalledMeanAreSound) {
  EXPECT_EQ(judge(kernel_of("sound:softmax-loose-maximum", "softmax"),
                  "softmax path=fp32 rows=3 n=131101 log=true pad=1 inputs=ties")
                .status,
            Status::passed);
  EXPECT_EQ(judge(kernel_of("sound:layernorm-welford", "layernorm"),
                  "layernorm path=bf16 rows=40 n=1023 inputs=large-mean")
                .status,
            Status::passed);
}

TEST(Selftest, TheCommonRulesMissASlightGainAndFailASoundKernel) {
  const std::vector<Score> scores =
      run_selftest({.request = {.targets = {"faulty:gemm-slight-gain", "faulty:gemm-dropped-tail",
                                            "sound:attention-tiles-of-16"},
                                .paths = {"bf16"}}});
  ASSERT_EQ(scores.size(), 3);
  const auto objections = [&](std::size_t i) {
    return scores[i].rivals.value_or(Objections{}).on_gaussians;
  };
  EXPECT_THAT(objections(0), testing::Each(true));
  EXPECT_FALSE(objections(1)[1] || objections(1)[3] || objections(1)[4]);
  EXPECT_TRUE(objections(2)[0]);
  EXPECT_THAT(scoreboard(scores), HasSubstr("Caught 2 of 2 faults: 2 named rightly"));
}

TEST(Selftest, ASuiteFileLearnsWhatItsShapesMiss) {
  const std::string file = testing::TempDir() + "selftest-suite.toml";
  std::ofstream(file) << "[gemm]\npath = 'bf16'\nshapes = [{m = 32, n = 64, k = 128}]\n";
  const Selftest test{
      .request = {.targets = {"faulty:gemm-dropped-tail", "faulty:gemm-truncated"}, .suite = file},
      .asks_rivals = false};
  const std::vector<Score> scores = run_selftest(test);
  std::remove(file.c_str());
  EXPECT_EQ(remarks_on(scores), "missed       faulty:gemm-dropped-tail on bf16\n");
  EXPECT_EQ(verdict_of(test, scores), Verdict::failed);
}

}  // namespace
}  // namespace opdiff::test
