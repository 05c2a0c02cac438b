// Tests of the GPU targets through their public face. Those on "cuda:on-host" need no GPU.
#include "support/support.h"

#include <opdiff/targets/cuda/load.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/registry.h>
#include <opdiff/tolerance/tensor_core.h>

#include <cstdlib>

namespace opdiff::test {
namespace {

/// Skips the test if the target is absent, unless OPDIFF_TEST_GPU is set.
class OnGpu : public testing::TestWithParam<std::string> {
  void SetUp() override {
    try {
      load_target(GetParam());
    } catch (const TargetAbsent& absence) {
      if (std::getenv("OPDIFF_TEST_GPU") != nullptr || GetParam() == "cuda:on-host")
        FAIL() << absence.what();
      GTEST_SKIP() << absence.what();
    }
  }
};

auto named_by_target() {
  return [](const auto& test) { return test_name(test.param); };
}

using OwnKernels = OnGpu;

TEST_P(OwnKernels, PassTheQuickTier) {
  for (const Section& section : run(make_plan({.targets = {GetParam()}})).sections) {
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
    EXPECT_EQ(section.count(Status::unsupported), 0) << shown(section);
  }
}

TEST_P(OwnKernels, TheEmulatedGpuPredictsTheGemmBitForBit) {
  const Kernel kernel = kernel_of(GetParam(), "gemm");
  const std::optional<Gpu> gpu =
      gpu_of_capability(std::stoi(choose_named("key", "capability", kernel.identity).value));
  if (!gpu) GTEST_SKIP() << "this GPU's arithmetic is not emulated";
  const Kernel emulated =
      kernel_of("emulated:" + std::string(name_of(gpu.value_or(Gpu::h100))), "gemm");
  const Operator& op = find_operator("gemm");
  for (const char* path : {"tf32", "tf32-truncated", "bf16", "fp16"}) {
    const std::vector<Case> cases = plan_section("", op, kernel, {find_path(path)}).cases;
    for (const Index i : evenly_spaced(std::ssize(cases), 150)) {
      const Tensors inputs = op.fixtures.inputs_of(cases[i]);
      const GuardedCall real(op.definition.signature(cases[i]), inputs, 0);
      const GuardedCall predicted(op.definition.signature(cases[i]), inputs, 1);
      kernel.run(cases[i], real.inputs(), real.outputs());
      emulated.run(cases[i], predicted.inputs(), predicted.outputs());
      ASSERT_EQ(differing_elements(real.outputs()["c"], predicted.outputs()["c"]).size(), 0)
          << to_text(cases[i]);
    }
  }
}

TEST_P(OwnKernels, RopeMovesSixteenBytesAtOnceWhereItsTensorsAllow) {
  const Kernel kernel = kernel_of(GetParam(), "rope");
  for (const std::string pairing : {"half", "interleaved"}) {
    for (const auto& [settings, bytes] : {std::pair("path=bf16 dim=128", "16"),
                                          {"path=fp32 dim=40 rotary_dim=8 pad=4", "16"},
                                          {"path=fp16 dim=128 pad=1", "2"},
                                          {"path=bf16 dim=20", "2"}}) {
      const CaseResult result =
          judge(kernel, "rope tokens=5 heads=9 pairing=" + pairing + ' ' + settings);
      EXPECT_EQ(result.status, Status::passed) << result.text;
      EXPECT_EQ(result.details.at(0).value, bytes) << result.text;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, OwnKernels, testing::Values("cuda:on-host", "cuda"),
                         named_by_target());

using Device = OnGpu;

TEST_P(Device, AFaultCostsOneCaseAndTheGuardsSeeDeviceMemory) {
  const Kernel kernel =
      cuda::load_on_gpu(find_module("testing-gpu", "not built"), "testing-gpu")[0];
  const CaseResult fault = judge(kernel, "gemm path=fp32 m=13 n=2 k=2");
  ASSERT_THAT(kinds_of(fault), ElementsAre("crash"));
  EXPECT_THAT(fault.findings[0].message, HasSubstr("cudaErrorIllegalAddress"));
  EXPECT_THAT(kinds_of(judge(kernel, "gemm path=fp32 m=2 n=2 k=2")),
              ElementsAre("out-of-bounds", "unwritten"));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Device, testing::Values("cuda"), named_by_target());

using Cublas = OnGpu;

TEST_P(Cublas, ReportsItsAlgorithmAndKeepsSplitKInFp32) {
  const CaseResult result =
      judge(kernel_of(GetParam(), "gemm"), "gemm path=bf16 m=16 n=16 k=16384");
  EXPECT_EQ(result.status, Status::passed);
  EXPECT_GE(std::stoi(choose_named("key", "algorithm", result.details).value), 0);
  EXPECT_THAT(choose_named("key", "reduction", result.details).value,
              testing::AnyOf("none", "compute-type"));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Cublas, testing::Values("cublas"), named_by_target());

using Cudnn = OnGpu;

TEST_P(Cudnn, DeclinesWithItsOwnReason) {
  const Kernel kernel = kernel_of(GetParam(), "attention");
  const std::string text = "attention path=bf16 batch=1 heads=2 q_len=70 kv_len=70 dim=";
  EXPECT_EQ(judge(kernel, text + "64").status, Status::passed);
  EXPECT_THAT(judge(kernel, text + "36").reason, HasSubstr("multiple of 8"));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Cudnn, testing::Values("cudnn"), named_by_target());

}  // namespace
}  // namespace opdiff::test
