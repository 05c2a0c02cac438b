#include <opdiff/jobs/gate/self_check.h>

#include <opdiff/targets/registry.h>

#include <gmock/gmock.h>

namespace opdiff {
namespace {

using testing::HasSubstr;

/// A product that sums in `Sum`, and leaves out the last `dropped` terms.
template <class Sum>
EngineKernel gemm(Index dropped = 0) {
  return {"gemm path=fp32", [=](View<const float> a, View<const float> b, View<float> c) {
            const Index k = a.shape[1];
            const Index n = c.shape[1];
            for (Index i = 0; i < c.shape[0] * n; ++i) {
              Sum sum = 0;
              for (Index p = 0; p < k - dropped; ++p)
                sum += a.data[i / n * k + p] * b.data[p * n + i % n];
              c.data[i] = static_cast<float>(sum);
            }
          }};
}

TEST(SelfCheck, PassesASoundKernelOnTwoCases) {
  const SelfCheck check = self_check({gemm<float>()});
  EXPECT_TRUE(check) << check.cause;
  EXPECT_EQ(check.cases.size(), 2);
  EXPECT_TRUE(self_check({gemm<float>()}, check.hash));
}

TEST(SelfCheck, NamesTheCaseOfAWrongKernel) {
  const SelfCheck check = self_check({gemm<float>(), gemm<float>(1)});
  EXPECT_FALSE(check);
  EXPECT_THAT(check.cause, HasSubstr("gemm path=fp32 m="));
}

TEST(SelfCheck, TellsOtherBitsFromAWrongResult) {
  EXPECT_TRUE(self_check({gemm<double>()}));
  const SelfCheck check = self_check({gemm<double>()}, self_check({gemm<float>()}).hash);
  EXPECT_FALSE(check);
  EXPECT_THAT(check.cause, HasSubstr("within tolerance, but their bits changed"));
}

TEST(SelfCheck, NeverPassesWithoutJudging) {
  const auto declines = [](const Call&) -> Outcome { return Unsupported{"not today"}; };
  const auto throws = [](const Call&) { throw std::runtime_error("no device"); };
  EXPECT_THAT(self_check({{"gemm path=fp32", declines}}).cause, HasSubstr("not today"));
  EXPECT_THAT(self_check({{"gemm path=fp32", throws}}).cause, HasSubstr("no device"));
  EXPECT_THAT(self_check({{"gem path=fp32", declines}}).cause, HasSubstr("gem"));
  EXPECT_FALSE(self_check({}));
}

TEST(SelfCheck, FindsTwoCasesForEveryOperator) {
  for (const Kernel& kernel : load_target("cpu").kernels) {
    const std::string statement =
        kernel.op + " path=" + kernel.paths[0] + (kernel.op == "rope" ? " pairing=half" : "");
    const SelfCheck check = self_check({{statement, [&](const Call& call) {
                                           return kernel.run(call.c, call.inputs, call.outputs);
                                         }}});
    EXPECT_TRUE(check) << statement << ": " << check.cause;
    EXPECT_EQ(check.cases.size(), 2) << statement;
  }
}

}  // namespace
}  // namespace opdiff
