#include "support/support.h"

#include <thread>

namespace opdiff::test {
namespace {

TEST(Run, InputsAndVerdictsDependOnNeitherThreadsNorSimd) {
  const auto outcomes = [](SimdLevel level, int threads) {
    const Limits limits(level, threads);
    EXPECT_LE(simd_level(), level);
    std::vector<std::string> lines;
    const Request request{
        .targets = {"cpu", "faulty:attention-truncated", "faulty:gemm-narrow-edge"},
        .paths = {"bf16"}};
    for (const Section& section : run(make_plan(request)).sections) {
      for (const CaseResult& result : section.results) {
        lines.push_back(result.text + result.input_hash + std::string(name_of(result.status)) +
                        testing::PrintToString(kinds_of(result)));
      }
    }
    return lines;
  };
  const std::vector<std::string> usual = outcomes(SimdLevel::avx512, 2);
  EXPECT_GT(usual.size(), 1000);
  EXPECT_EQ(outcomes(SimdLevel::avx512, 1), usual);
  EXPECT_EQ(outcomes(SimdLevel::baseline, 2), usual);
}

/// The `cpu` GEMM, declining the cases that `declines` picks.
Kernel picky(const std::function<bool(const Case&)>& declines) {
  Kernel kernel = kernel_of("cpu", "gemm");
  kernel.run = [=, sound = kernel.run](const Case& c, const Tensors& inputs,
                                       const Tensors& outputs) {
    return declines(c) ? Outcome(Unsupported{"not today"}) : sound(c, inputs, outputs);
  };
  return kernel;
}

TEST(Run, SkippedCasesAreReported) {
  const Section section =
      quick_suite(picky([](const Case& c) { return c.settings[0].value == "2"; }), "bf16",
                  {"m=2,3", "n=8", "k=8"});
  EXPECT_EQ(section.verdict, Verdict::passed);
  EXPECT_THAT(section.not_covered, testing::Contains(HasSubstr("cases unsupported: not today")));
}

TEST(Run, SkippingAWholeFamilyIsNoPass) {
  const Section section = quick_suite(picky([](const Case& c) { return c.inputs == "same-sign"; }),
                                      "bf16", {"m=3", "n=8", "k=8"});
  EXPECT_EQ(section.verdict, Verdict::unjudged);
  EXPECT_THAT(section.not_covered, testing::Contains("no case was judged of: same-sign"));
  EXPECT_EQ(Report{.sections = {section}}.verdict(), Verdict::unjudged);
  EXPECT_EQ(Report().verdict(), Verdict::unjudged);
}

TEST(Run, AKernelIsNotChargedForAnOptionThatItDoesNotClaim) {
  Kernel kernel = kernel_of("cpu", "gemm");
  kernel.claims = [](const Path&) { return Sweep(); };
  const CaseResult result = judge(kernel, "gemm path=bf16 m=3 n=5 k=7 alpha=2");
  EXPECT_EQ(result.status, Status::unsupported);
  EXPECT_EQ(result.reason, "does not take the option alpha");
}

TEST(Run, AKernelThatIsNotReentrantStaysOnTheCallingThread) {
  Index calls = 0;
  Kernel kernel =
      cpu_then("gemm", [&, caller = std::this_thread::get_id()](const Tensors&, const Tensors&) {
        EXPECT_EQ(std::this_thread::get_id(), caller);
        ++calls;
      });
  kernel.reentrant = false;
  const Section section = quick_suite(kernel, "bf16", {"m=3", "n=8"});
  constexpr Index canaries = 8;
  EXPECT_EQ(calls, 2 * (std::ssize(section.results) + canaries));
}

/// GEMM on inputs that `change` has made over.
CaseResult judge_on(const std::function<void(const Tensors&)>& change) {
  Operator op = find_operator("gemm");
  op.fixtures.make = [&, usual = op.fixtures.make](const Case& c, Family family) {
    const Tensors inputs = usual(c, family);
    change(inputs);
    return inputs;
  };
  return judge_case(op, kernel_of("cpu", "gemm"), read_case("gemm path=bf16 m=8 n=8 k=8"));
}

TEST(Run, ACaseThatCannotFailIsMistrusted) {
  const auto reason = [](double (*a)(Index, double), double (*b)(Index, double)) {
    const CaseResult result = judge_on([&](const Tensors& inputs) {
      change_values(inputs["a"], a);
      change_values(inputs["b"], b);
    });
    EXPECT_EQ(result.status, Status::mistrusted);
    return result.reason;
  };
  const auto same = [](Index, double x) { return x; };
  const auto left = [](Index i, double x) { return i % 8 == 0 ? x : 0; };
  const auto below = [](Index i, double x) { return i < 8 ? 0 : x; };
  const auto nearly_one = [](Index i, double) { return i == 9 ? 1 + 0x1p-7 : 1; };
  const auto nearly_identity = [](Index i, double) { return i % 9 == 0 ? 1 : 1e-12; };
  EXPECT_EQ(reason([](Index, double x) { return 1000 + (x / 4); }, same),
            "every element of a is 1000");
  EXPECT_EQ(reason(left, below), "an output of zeros would pass");
  EXPECT_EQ(reason(nearly_one, nearly_one), "a constant output would pass");
  EXPECT_EQ(reason(same, nearly_identity), "a copy of a would pass");
}

TEST(Run, AttentionToOneKeyIsRightlyACopyOfV) {
  EXPECT_EQ(judge(kernel_of("cpu", "attention"),
                  "attention path=bf16 batch=1 heads=2 q_len=1 kv_len=1 dim=8")
                .status,
            Status::passed);
}

TEST(Run, ANamedTargetCannotSkipANamedCaseAndOtherSkipsAreNoted) {
  const std::vector<std::string> targets = {"cpu", "emulated:a100"};
  EXPECT_THAT(
      refusal([&] { make_plan({.targets = targets, .cases = {"gemm path=fp8 m=1 n=1 k=1"}}); }),
      HasSubstr("nothing to run for gemm on fp8: emulated:a100 has"));
  EXPECT_THAT(
      make_plan({.targets = targets, .ops = {"rope"}, .paths = {"fp8", "bf16"}}).report.not_covered,
      ElementsAre("emulated:a100 has no rope on fp8"));
}

TEST(Run, WhatIsAskedForByNameMustRun) {
  EXPECT_THAT(
      refusal([] { make_plan({.targets = {"emulated:a100"}, .paths = {"bf16", "fp8"}}); }),
      HasSubstr("nothing to run for path fp8: emulated:a100 has rope on fp32, tf32, bf16, fp16;"));
  EXPECT_THAT(
      refusal([] { make_plan({.targets = {"faulty:gemm-tf32"}, .ops = {"rope", "gemm"}}); }),
      HasSubstr("nothing to run for operator rope"));
  EXPECT_THAT(refusal([] { make_plan({.targets = {"cpu", "faulty:gemm-tf32"}, .ops = {"rope"}}); }),
              HasSubstr("nothing to run for target faulty:gemm-tf32"));
  EXPECT_THAT(
      refusal([] { make_plan({.targets = {"faulty:gemm-tf32"}, .sweep = {{"window", {"4"}}}}); }),
      HasSubstr("nothing to run for the setting window"));
}

}  // namespace
}  // namespace opdiff::test
