#include "support/support.h"

#include <opdiff/report/html.h>

namespace opdiff::test {
namespace {

TEST(Html, HasTheCauseFirstThenFourPicturesAndNeedsNoOtherFile) {
  const std::string page = to_html(run(make_plan({.targets = {"cpu", "faulty:attention-top-left"},
                                                  .ops = {"attention"},
                                                  .paths = {"bf16"},
                                                  .sweep = {{"max_shapes", {"12"}}}})));
  std::size_t place = 0;
  for (const char* part :
       {"opdiff: failed</h1>", "mask: ", "causal=top_left", "Error over out",
        "Elements by their error", "Expected mask", "Observed mask", "What was judged"}) {
    place = page.find(part, place);
    ASSERT_NE(place, std::string::npos) << part;
  }
  for (const char* outside : {"src=", "href=", "url(", "<script", "@import"})
    EXPECT_THAT(page, testing::Not(HasSubstr(outside)));
}

TEST(Html, UsersTextStaysText) {
  const std::string name = "</title><script>alert(\"&\")</script>";
  const auto function = [&](const Call&) -> Outcome { throw std::runtime_error(name); };
  const std::string page = to_html(
      run(make_plan({}, name, {{parse_statement("gemm path=bf16 max_shapes=1"), function}})));
  EXPECT_THAT(page, testing::Not(HasSubstr("<script")));
  EXPECT_THAT(page, HasSubstr("throws: &lt;/title&gt;&lt;script&gt;"));
}

}  // namespace
}  // namespace opdiff::test
