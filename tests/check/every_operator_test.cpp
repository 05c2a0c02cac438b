// Each built-in operator, through the C++ ways of bringing a kernel.
#include "support/support.h"

#include <opdiff/check/units.h>
#include <opdiff/report/text.h>
#include <opdiff/targets/module.h>

#include <fmt/format.h>

namespace opdiff::test {
namespace {

TEST(EveryOperator, PassesThroughAPlugin) {
  const Report report =
      run(make_plan({.targets = {own_folder() / "libopdiff_every_operator_plugin.so"}}));
  EXPECT_EQ(report.sections.size(), all_operators().size());
  EXPECT_EQ(report.verdict(), Verdict::passed) << to_text(report);
}

// `OPDIFF_TEST` registers these units, and no more.
TEST(EveryOperator, PassesAsSeparateTestsAndFailsThemWithAWrongElement) {
  for (const Operator& op : all_operators()) {
    const Kernel kernel = kernel_of("cpu", op.definition.name);
    const std::string statement =
        fmt::format("{} path={} max_shapes=4{}", kernel.op, kernel.paths[0],
                    kernel.op == "rope" ? " pairing=half" : "");
    for (const bool faulty : {false, true}) {
      const auto function = [&](const Call& call) {
        Outcome outcome = kernel.run(call.c, call.inputs, call.outputs);
        if (faulty)
          change_values(call.outputs.begin()->tensor,
                        [](Index i, double value) { return i == 0 ? 3 - value : value; });
        return outcome;
      };
      Index failures = 0;
      const std::vector<Unit> units = units_of("own", statement, function, nullptr);
      for (const Unit& unit : units)
        failures += static_cast<Index>(unit.run().verdict() == Verdict::failed);
      EXPECT_TRUE(faulty ? 4 * failures > std::ssize(units) : failures == 0)
          << statement << ": " << failures << " of " << units.size();
    }
  }
}

TEST(EveryOperator, RefusesAPathThatMeansNothingForIt) {
  EXPECT_EQ(refusal([] { read_case("softmax path=fp8 rows=1 n=1"); }),
            "softmax has no path fp8; it takes fp32, tf32, bf16, fp16 and their variants");
  EXPECT_THAT(refusal([] { read_case("gemm path=fp4 m=1 n=1 k=2"); }), HasSubstr("scaling=mx"));
}

}  // namespace
}  // namespace opdiff::test
