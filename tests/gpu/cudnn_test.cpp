// The frontend validates a graph with no GPU. That proves it well formed, not that an engine
// exists.
#include "support/support.h"

#include <opdiff/targets/cuda/cudnn/graph.h>

namespace opdiff::test {
namespace {

std::string objection(const Case& c, int capability) {
  return cuda::AttentionGraph(read<Attention>(c), c.path, capability)
      .validate()
      .value_or(Unsupported{})
      .reason;
}

TEST(CudnnGraphs, EveryPlannedGraphIsValidOrBeyondADocumentedLimit) {
  for (const int capability : {80, 89, 90, 100}) {
    for (const char* name : {"bf16", "fp16", "fp8"}) {
      const Path& path = find_path(name);
      if (path.is_fp8() && capability < 90) continue;
      const Kernel kernel{.op = "attention", .claims = [=](const Path& on) {
                            return cuda::cudnn_claims(on, capability);
                          }};
      Index valid = 0;
      const std::vector<Case> cases =
          plan_section("", find_operator("attention"), kernel, {path}).cases;
      for (const Case& c : cases) {
        const auto attention = read<Attention>(c);
        const bool shifted_or_windowed =
            attention.causal == Causal::bottom_right || attention.window;
        const bool beyond =
            (shifted_or_windowed && attention.q_len > attention.kv_len) || attention.dim > 128;
        const std::string reason = objection(c, capability);
        EXPECT_TRUE(reason.empty() || beyond)
            << "sm_" << capability << ' ' << to_text(c) << ": " << reason;
        valid += static_cast<Index>(reason.empty());
      }
      EXPECT_GT(4 * valid, 3 * std::ssize(cases));
    }
  }
}

TEST(CudnnGraphs, ARefusalCarriesTheLibrarysReason) {
  const auto at = [](const std::string& settings, int capability) {
    return objection(read_case("attention batch=1 heads=4 q_len=64 kv_len=32 " + settings),
                     capability);
  };
  EXPECT_EQ(at("path=bf16 dim=64 kv_groups=2 causal=top_left lse=true", 90), "");
  EXPECT_THAT(at("path=bf16 dim=36", 90), HasSubstr("multiple of 8"));
  EXPECT_THAT(at("path=bf16 dim=64 causal=bottom_right", 90), HasSubstr("max_s_q > max_s_kv"));
  EXPECT_THAT(at("path=fp8 dim=64 out_dtype=e4m3fn", 80), HasSubstr("Hopper"));
}

}  // namespace
}  // namespace opdiff::test
