#include "support/support.h"

namespace opdiff::test {
namespace {

TEST(CaseText, HasOneSpelling) {
  EXPECT_EQ(
      to_text(read_case("  gemm seed=3 k=7 alpha=0.50 n=5\tbeta=-0 m=3 path=bf16 bias=false\r\n")),
      "gemm path=bf16 m=3 n=5 k=7 alpha=0.5 inputs=normal seed=3");
}

TEST(CaseText, EveryPlannedCaseReadsBack) {
  for (const SectionPlan& section : make_plan({.targets = {"cpu"}, .paths = {"fp8"}}).sections) {
    for (const Case& c : section.cases) ASSERT_EQ(to_text(read_case(to_text(c))), to_text(c));
  }
}

TEST(CaseText, BadTextIsRefusedWithTheValueAndTheChoices) {
  const std::string gemm = "gemm path=bf16 m=3 n=5 k=7 ";
  const std::string rope = "rope path=bf16 tokens=2 heads=1 ";
  const std::string attention = "attention path=bf16 batch=1 heads=6 q_len=2 kv_len=2 dim=8 ";
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {"", "must start with an operator"},
      {"m=3", "must start with an operator"},
      {"gemm m=3", "needs a path"},
      {"gem path=bf16", "unknown operator 'gem'; choose from: rope, gemm, attention"},
      {"gemm path=bf17", "unknown path 'bf17'; choose from: fp32, fp32-approx, tf32,"},
      {"gemm path=bf16 m=3 n=5", "gemm needs the size k"},
      {"gemm path=bf16 m=0 n=5 k=7", "m must be a whole number from 1 to 2147483647, not '0'"},
      {"gemm path=bf16 m=3x n=5 k=7", "not '3x'"},
      {"gemm path=bf16 m=99999999999999999999 n=5 k=7", "not '99999999999999999999'"},
      {"gemm path=bf16 m=2147483647 n=2147483647 k=2147483647", "GiB of memory"},
      {gemm + "pad=2147483647 batch=2147483647", "GiB of memory"},
      {gemm + "m=4", "gives m twice"},
      {gemm + "bias", "'bias' must have the form KEY=VALUE"},
      {gemm + "bias=maybe", "unknown bias 'maybe'; choose from: false, true"},
      {gemm + "gamma=1", "unknown gemm setting 'gamma'; choose from: m, n, k, batch, alpha"},
      {gemm + "alpha=nan", "alpha must be a number in the range of fp32, not 'nan'"},
      {gemm + "alpha=0", "alpha other than 0"},
      {gemm + "out_dtype=e4m3fn", "choose from: fp32, bf16, fp16"},
      {gemm + "inputs=peaked", "unknown gemm inputs 'peaked'; choose from: scale-probe,"},
      {attention + "inputs=scale-probe", "does not apply"},
      {gemm + "inputs=layout-probe part=4", "has no part 4 here; choose from: 0"},
      {gemm + "seed=-1", "seed must be a whole number"},
      {rope + "dim=8", "rope needs pairing; choose from: interleaved, half"},
      {rope + "dim=7 pairing=half", "dim must be even, not 7"},
      {rope + "dim=8 pairing=half rotary_dim=10", "rotary_dim from 2 to dim=8, not 10"},
      {rope + "dim=8 pairing=half base=1", "base above 1, not 1"},
      {rope + "dim=8 pairing=half table_dtype=fp32", "needs table=true"},
      {attention + "kv_groups=4", "multiple of kv_groups=4, not 6"},
      {attention + "window=4", "causal=top_left or causal=bottom_right for window=4"},
      {attention + "causal=true", "choose from: none, top_left, bottom_right"},
      {attention + "scale=-1", "scale above 0, not -1"},
  };
  for (const auto& entry : refusals) {
    EXPECT_THAT(refusal([&] { read_case(entry.first); }), HasSubstr(entry.second)) << entry.first;
  }
}

TEST(Signature, TransposesAndPaddingBecomeStrides) {
  const Case c = read_case("gemm path=bf16 m=3 n=5 k=7 batch=2 trans_b=true pad=1 beta=2");
  const Signature signature = find_operator("gemm").definition.signature(c);
  EXPECT_THAT(signature.input("a").strides(), ElementsAre(25, 8, 1));
  EXPECT_THAT(signature.input("b").strides(), ElementsAre(47, 1, 9));
  EXPECT_THAT(signature.output("c").strides(), ElementsAre(27, 8, 1));
  EXPECT_EQ(signature.output("c").overwrites, "c");
}

}  // namespace
}  // namespace opdiff::test
