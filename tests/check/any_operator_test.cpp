// Dependence on earlier calls, offsets past 2^31, and invariance.
#include "support/support.h"

#include <opdiff/check/own.h>
#include <opdiff/check/units.h>
#include <opdiff/report/json.h>
#include <opdiff/report/text.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/registry.h>

namespace opdiff::test {
namespace {

using Function = std::function<Outcome(const Call&)>;

Outcome on_cpu(const Call& call) {
  static const Target cpu = load_target("cpu");
  return std::ranges::find(cpu.kernels, call.c.op, &Kernel::op)
      ->run(call.c, call.inputs, call.outputs);
}

Report check(const std::string& statement, const Function& function, Tier tier = Tier::quick) {
  return run(make_plan({.tier = tier}, "own", {{parse_statement(statement), function}}));
}

/// Multiplies its results by `factor` once it has seen a long row.
Function with_memory(double factor) {
  return [factor, longest = std::make_shared<Index>()](const Call& call) {
    on_cpu(call);
    if (*longest > 30000)
      change_values(call.outputs["y"], [&](Index, double y) { return y * factor; });
    *longest = std::max(*longest, call.size("n"));
    return Outcome();
  };
}

TEST(History, ACaseThatFailsOnlyAfterOthersIsNamedAsSuch) {
  const Report report = check("softmax path=fp32 rows=16", with_memory(1.01));
  ASSERT_EQ(report.verdict(), Verdict::failed);
  EXPECT_EQ(report.kinds()[0], Kind::nondeterminism);
  EXPECT_THAT(report.cause(), HasSubstr("depends on earlier calls"));
}

TEST(History, OtherBitsCountOnlyIfDeterminismIsDeclared) {
  EXPECT_EQ(check("softmax path=fp32 rows=16", with_memory(1 + 0x1p-23)).verdict(),
            Verdict::passed);
  EXPECT_THAT(
      check("softmax path=fp32 rows=16 deterministic=true", with_memory(1 + 0x1p-23)).cause(),
      HasSubstr("other bits after the others"));
}

/// Finds each row of x with an offset of that type.
template <class Offset>
Outcome by_offsets(Call call) {
  const Tensor x = call.inputs["x"];
  const Tensor gathered = Tensor::empty(x.dtype, x.shape);
  for (Index row = 0; row < x.shape[0]; ++row) {
    Tensor own = x[0];
    own.data += static_cast<Offset>(row * x.strides[0]) * static_cast<Index>(size_of(x.dtype));
    copy_elements(own, gathered[row]);
  }
  call.inputs.assign("x", gathered);
  return on_cpu(call);
}

TEST(FarOffsets, TheFullTierFindsA32BitOffset) {
  const std::string statement = "softmax path=bf16 max_shapes=12 strided=x,y";
  const Report sound = check(statement, by_offsets<Index>, Tier::full);
  EXPECT_EQ(sound.verdict(), Verdict::passed) << to_text(sound);
  EXPECT_EQ(std::ranges::count(sound.sections[0].results, true, &CaseResult::is_far), 4);

  const Report report = check(statement, by_offsets<std::int32_t>, Tier::full);
  EXPECT_THAT(report.kinds(), ElementsAre(Kind::offset));
  EXPECT_THAT(report.cause(), HasSubstr("offsets into x pass 2^31"));
  EXPECT_THAT(report.sections[0].causes[0].case_text, HasSubstr(" far=x "));
  EXPECT_EQ(check(statement, by_offsets<std::int32_t>).verdict(), Verdict::passed);
  EXPECT_THAT(
      check(statement + " far=false", by_offsets<std::int32_t>, Tier::full).sections[0].not_covered,
      testing::Contains(HasSubstr("offsets past 2^31")));
}

TEST(FarOffsets, GuardsApplyAroundEachRow) {
  const Kernel kernel = cpu_then("softmax", [](const Tensors&, const Tensors& outputs) {
    clear(outputs["y"][2].slice(0, 7, 1));
  });
  const CaseResult result = judge(kernel, "softmax path=fp32 rows=4 n=7 far=y");
  ASSERT_EQ(result.status, Status::failed);
  EXPECT_THAT(result.findings[0].message, HasSubstr("writes 1 element outside y"));
}

TEST(FarOffsets, ReachAPluginInItsWorker) {
  const Report report =
      run(make_plan({.targets = {own_folder() / "libopdiff_every_operator_plugin.so"},
                     .cases = {"glu path=fp16 rows=5 n=70 far=up",
                               "glu path=fp16 rows=5 n=70 far=y", "glu path=fp16 rows=5 n=70"}}));
  EXPECT_EQ(report.verdict(), Verdict::passed) << to_text(report);
}

TEST(Invariance, HoldsForTheCpuKernelsWithABatch) {
  for (const char* statement :
       {"gemm path=fp4 scaling=nvfp4", "attention path=bf16 page_size=16",
        "rope path=bf16 pairing=half", "rmsnorm path=bf16 residual=true",
        "quantize path=bf16 scaling=mx", "moe_route path=bf16", "moe_combine path=bf16"}) {
    const Report report = check(std::string(statement) + " invariant=true", on_cpu);
    EXPECT_EQ(report.invariant(), true) << to_text(report);
  }
  EXPECT_EQ(check("quantize path=bf16 invariant=true", on_cpu).invariant(), std::nullopt);
  EXPECT_EQ(check("softmax path=bf16", on_cpu).invariant(), std::nullopt);
}

TEST(Invariance, IsReportedApartFromTheVerdict) {
  const Function function = [](const Call& call) {
    on_cpu(call);
    if (call.size("rows") == 1)
      change_values(call.outputs["y"], [](Index, double y) { return y * (1 + 0x1p-23); });
    return Outcome();
  };
  const std::string statement = "softmax path=fp32 n=64 invariant=true";
  const Report report = check(statement, function);
  EXPECT_EQ(report.verdict(), Verdict::passed);
  EXPECT_EQ(report.invariant(), false);
  EXPECT_THAT(to_text(report),
              testing::ContainsRegex("not invariant in .* from rows=[0-9]+ to rows=1"));
  EXPECT_THAT(to_json(report), HasSubstr("\"differences\""));
  const std::vector<Unit> units = units_of("own", statement, function, nullptr);
  EXPECT_EQ(std::ranges::find(units, "fp32_invariance", &Unit::name)->run().verdict(),
            Verdict::failed);
}

}  // namespace
}  // namespace opdiff::test
