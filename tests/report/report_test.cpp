#include "support/support.h"

#include <opdiff/report/json.h>
#include <opdiff/report/junit.h>
#include <opdiff/report/text.h>

#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include <limits>

namespace opdiff::test {
namespace {

constexpr auto awkward = "throws: <b> & \"it's\" {0}";

Report made_up_report() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Finding finding{
      Kind::non_finite, awkward, "c", {"m", "n"}, {{{1, 2}, infinity, 0.5, infinity, infinity}},
      "1 of 6 elements"};
  Section failed{"my 'kernel'", "gemm", "bf16", Verdict::failed, {{finding, "gemm one", 1}}};
  failed.results = {{"gemm one", "normal", "", Status::failed, "", {finding}},
                    {"gemm two", "normal", "", Status::passed, "", {}, {{"c", {{"rms", 0.25, 1}}}}},
                    {"gemm three", "tiny", "", Status::unsupported, "too odd"}};
  const Section unjudged{"other",           "rope", "fp8",
                         Verdict::unjudged, {},     {"no case was judged of: tiny"}};
  return {.tier = "quick", .sections = {failed, unjudged}, .not_covered = {"ggml is absent"}};
}

TEST(TextReport, ShowsTheCauseItsElementsAndAQuotedCommand) {
  const Report report = made_up_report();
  const std::string text = section_text(report, report.sections[0], Colour::off);
  EXPECT_THAT(text, HasSubstr("1 failed, 1 passed, 1 unsupported"));
  EXPECT_THAT(text, HasSubstr(std::string("non-finite: ") + awkward));
  EXPECT_THAT(text, HasSubstr("c[m=1, n=2] = inf, expected 0.5 (abs inf, rel inf)"));
  EXPECT_THAT(text, HasSubstr(R"(opdiff run --target 'my '\''kernel'\''' --case 'gemm one')"));
  EXPECT_EQ(text.find('\033'), std::string::npos);
  EXPECT_THAT(section_text(report, report.sections[0], Colour::on), HasSubstr("\033[31mFAIL"));
  EXPECT_THAT(summary_text(report, Colour::off), HasSubstr("not covered: ggml is absent\nFAILED"));
}

TEST(TextReport, TheProgressBarFills) {
  EXPECT_EQ(progress_text("cpu", 1, 4), "[######                  ] 1/4 cpu");
  EXPECT_EQ(progress_text("cpu", 4, 4), "[########################] 4/4 cpu");
}

TEST(JsonReport, CarriesItsVersionAndEveryCase) {
  const auto json = nlohmann::json::parse(to_json(made_up_report()));
  EXPECT_EQ(json["version"], 1);
  EXPECT_EQ(json["verdict"], "failed");
  const auto& section = json["sections"][0];
  EXPECT_EQ(section["causes"][0]["message"], awkward);
  EXPECT_EQ(section["cases"][0]["findings"][0]["worst"][0]["observed"], "inf");
  EXPECT_EQ(section["cases"][1]["measurements"][0]["statistics"][0]["value"], 0.25);
  EXPECT_EQ(section["cases"][2]["reason"], "too odd");
  EXPECT_EQ(section["closest_share"], 0.25);
}

TEST(JunitReport, CountsFailuresAndSkipsAndFailsAnUnjudgedSection) {
  pugi::xml_document xml;
  ASSERT_TRUE(xml.load_string(to_junit(made_up_report()).c_str()));
  const auto text_at = [&](const char* query) {
    return pugi::xpath_query(query).evaluate_string(xml);
  };
  EXPECT_EQ(text_at("concat(//testsuite/@tests, //testsuite/@failures, //testsuite/@skipped)"),
            "311");
  EXPECT_EQ(text_at("//failure/@message"), awkward);
  EXPECT_THAT(text_at("//failure"), HasSubstr("reproduce: opdiff run"));
  EXPECT_EQ(text_at("//skipped/@message"), "unsupported: too odd");
  EXPECT_THAT(text_at("//testsuite[2]/testcase/error/@message"), HasSubstr("could not judge"));
}

}  // namespace
}  // namespace opdiff::test
