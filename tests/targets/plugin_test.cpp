#include "support/support.h"

#include <opdiff/report/text.h>
#include <opdiff/targets/module.h>

namespace opdiff::test {
namespace {

std::string plugin(const std::string& name = "testing") {
  return own_folder() / ("libopdiff_" + name + "_plugin.so");
}

/// Each faulty case is followed by a sound one.
CaseResult judge_rows(Index m) {
  const Report report = run(make_plan(
      {.targets = {plugin()},
       .cases = {"gemm path=fp32 n=6 k=7 m=" + std::to_string(m), "gemm path=fp32 n=6 k=7 m=5"}}));
  EXPECT_EQ(report.sections.at(1).verdict, Verdict::passed);
  return report.sections[0].results.at(0);
}

TEST(Plugin, EachKernelIsJudgedOnItsOwnPath) {
  const Report report = run(make_plan({.targets = {plugin()}, .sweep = {{"max_shapes", {"6"}}}}));
  ASSERT_EQ(report.sections.size(), 2);
  EXPECT_EQ(report.sections[0].verdict, Verdict::passed) << to_text(report);
  EXPECT_THAT(report.kinds(), ElementsAre(Kind::unwritten));
  EXPECT_THAT(to_text(report), HasSubstr("_plugin.so --set max_shapes=6 --case 'gemm path=bf16"));
  EXPECT_THAT(make_plan({.targets = {plugin()}, .paths = {"fp32"}}).report.not_covered, IsEmpty());
}

TEST(Plugin, AFaultIsNamedAndCostsOneCase) {
  for (const auto& [m, kind, words] :
       {std::tuple(101, "crash", "its process died"),
        {102, "crash", "Aborted"},
        {103, "crash", "hangs: no answer within 2 s"},
        {104, "out-of-bounds", "reads outside a, at byte 1 past its end"},
        {105, "out-of-bounds", "reads outside a, at byte 64 before its start"},
        {106, "out-of-bounds", "writes outside c, at byte 1 past its end"},
        {107, "crash", "returns the error 7: 107 rows"}}) {
#ifdef __SANITIZE_ADDRESS__
    if (m == 101) continue;  // the sanitizer takes the signal first
#endif
    const CaseResult result = judge_rows(m);
    ASSERT_THAT(kinds_of(result), ElementsAre(kind)) << m;
    EXPECT_THAT(result.findings[0].message, HasSubstr(words));
  }
  EXPECT_EQ(judge_rows(108).reason, "108 rows");
}

TEST(Plugin, AFileThatIsNoneSaysWhy) {
  for (const auto& [file, words] :
       {std::pair<std::string, std::string>("./absent.so", "there is no file './absent.so'"),
        {OPDIFF_SOURCE "/README.md", "invalid ELF header; a plugin is a shared library"},
        {find_module("testing", ""), "does not export opdiff_plugin"},
        {plugin("future"), "has version 2 of the plugin interface; this opdiff has 1"}}) {
    EXPECT_THAT(refusal([&] { make_plan({.targets = {file}}); }), HasSubstr(words));
  }
}

TEST(Plugin, ACaseOutsideItsLimitsIsRefused) {
  const Request request{.targets = {plugin()},
                        .sweep = {{"multiple_of.k", {"8"}}},
                        .cases = {"gemm path=fp32 m=1 n=1 k=7"}};
  EXPECT_THAT(refusal([&] { make_plan(request); }), HasSubstr("k must be a multiple of 8"));
}

}  // namespace
}  // namespace opdiff::test
