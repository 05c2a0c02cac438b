#include "support/support.h"

#include <opdiff/ops/attention.h>
#include <opdiff/reference/attention.h>
#include <opdiff/reference/exponential.h>
#include <opdiff/reference/gemm.h>

#include <atomic>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

namespace opdiff::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;
using Values = std::vector<double>;

/// The reference on the given values, in the shapes and formats that the case asks for.
Tensors reference_of(std::string_view text, const std::map<std::string, Values>& values) {
  const Case c = read_case(text);
  const Operator& op = find_operator(c.op);
  Tensors inputs;
  for (const TensorSpec& spec : op.definition.signature(c).inputs) {
    inputs.assign(spec.name, make_tensor(spec.dtype, spec.shape, values.at(spec.name)));
  }
  return op.reference(c, inputs);
}

Values quarter_turn(const std::string& settings, const Values& x) {
  return read_values(reference_of(
      "rope path=fp32 tokens=1 heads=1 table=true max_position=1 " + settings,
      {{"x", x}, {"positions", {1}}, {"cos", {1, 1, 0, 0}}, {"sin", {0, 0, 1, 1}}})["y"]);
}

TEST(RopeReference, TurnsByNinetyDegrees) {
  EXPECT_THAT(quarter_turn("dim=4 pairing=interleaved", {1, 2, 3, 4}), ElementsAre(-2, 1, -4, 3));
  EXPECT_THAT(quarter_turn("dim=4 pairing=half", {1, 2, 3, 4}), ElementsAre(-3, -4, 1, 2));
}

TEST(RopeReference, CopiesTheChannelsBeyondTheRotaryWidth) {
  EXPECT_THAT(quarter_turn("dim=7 rotary_dim=4 pairing=half", {1, 2, 3, 4, 5, 6, 7}),
              ElementsAre(-3, -4, 1, 2, 5, 6, 7));
}

TEST(RopeReference, ComputesAnglesFromPositionAndBase) {
  const Tensors results = reference_of(
      "rope path=fp32 tokens=2 heads=1 dim=4 pairing=interleaved base=100 kv_heads=1",
      {{"x", {1, 0, 1, 0, 1, 0, 1, 0}}, {"k", {0, 1, 0, 1, 0, 1, 0, 1}}, {"positions", {30, 0}}});
  const Values y = {std::cos(30), std::sin(30), std::cos(3), std::sin(3), 1, 0, 1, 0};
  const Values k = {-std::sin(30), std::cos(30), -std::sin(3), std::cos(3), 0, 1, 0, 1};
  EXPECT_THAT(read_values(results["y"]), Pointwise(DoubleNear(1e-15), y));
  EXPECT_THAT(read_values(results["k_out"]), Pointwise(DoubleNear(1e-15), k));
}

TEST(RopeReference, RefusesAPositionBeyondTheTable) {
  EXPECT_THAT(refusal([] {
                reference_of("rope path=fp32 tokens=1 heads=1 dim=2 pairing=half max_position=9",
                             {{"x", {1, 2}}, {"positions", {10}}});
              }),
              HasSubstr("max_position=9, not 10"));
}

TEST(GemmReference, AppliesEveryFactorOnce) {
  for (const SimdLevel level : all_simd_levels()) {
    const Limits limits(level);
    const Tensors results =
        reference_of("gemm path=fp8 m=1 n=2 k=2 batch=2 alpha=3 beta=-1 bias=true scaling=tensor",
                     {{"a", {1, 2, 3, 4}},
                      {"b", {1, 2, 3, 4, 0, 1, 1, 0}},
                      {"c", {1, 2, 3, 4}},
                      {"bias", {100, 200}},
                      {"a_scale", {4}},
                      {"b_scale", {0.5}}});
    EXPECT_THAT(read_values(results["c"]),
                ElementsAre(42 - 1 + 100, 60 - 2 + 200, 24 - 3 + 100, 18 - 4 + 200));
  }
}

/// With q = 0, the mean of the visible values 1, 2, 4...
Values visible_means(Index q_len, Index kv_len, const std::string& settings) {
  Values v(kv_len);
  for (Index key = 0; key < kv_len; ++key) v[key] = static_cast<double>(1 << key);
  return read_values(
      reference_of("attention path=fp32 batch=1 heads=1 dim=1 q_len=" + std::to_string(q_len) +
                       " kv_len=" + std::to_string(kv_len) + " " + settings,
                   {{"q", Values(q_len)}, {"k", v}, {"v", v}})["out"]);
}

TEST(AttentionReference, AlignsTheMaskAsDeclared) {
  const auto near = [](const Values& values) { return Pointwise(DoubleNear(1e-15), values); };
  EXPECT_THAT(visible_means(2, 4, ""), near({3.75, 3.75}));
  EXPECT_THAT(visible_means(2, 4, "causal=top_left"), near({1, 1.5}));
  EXPECT_THAT(visible_means(2, 4, "causal=bottom_right"), near({7.0 / 3, 3.75}));
  EXPECT_THAT(visible_means(2, 4, "causal=bottom_right window=2"), near({3, 6}));
  EXPECT_THAT(visible_means(4, 2, "causal=bottom_right"), near({0, 0, 1, 1.5}));
  EXPECT_THAT(visible_means(4, 2, "causal=top_left window=2"), near({1, 1.5, 2, 0}));
}

TEST(AttentionReference, GroupsHeadsScalesScoresAndGivesTheLse) {
  const Tensors results = reference_of(
      "attention path=fp32 batch=1 heads=4 kv_groups=2 q_len=1 kv_len=2 dim=1 scale=0.5 lse=true",
      {{"q", {0, 2, 0, 2}}, {"k", {0, 1, 1, 0}}, {"v", {0, 1, 0, 10}}});
  const double e = std::numbers::e;
  EXPECT_THAT(read_values(results["out"]),
              Pointwise(DoubleNear(1e-14), {0.5, e / (1 + e), 5.0, 10 / (1 + e)}));
  EXPECT_THAT(
      read_values(results["lse"]),
      Pointwise(DoubleNear(1e-14), {std::log(2), std::log(1 + e), std::log(2), std::log(1 + e)}));
}

TEST(AttentionReference, HoldsScoresForAFewQueriesAndSkipsMaskedKeys) {
  const Case c = read_case(
      "attention path=bf16 batch=1 heads=1 q_len=3000 kv_len=3000 dim=4 "
      "causal=top_left window=100");
  std::atomic<Index> rows = 0;
  attend({read<Attention>(c), find_operator(c.op).fixtures.inputs_of(c)},
         [&](const Matrix&, const Matrix&) {
           return [&](const AttentionTile& tile) {
             EXPECT_LE(tile.probabilities.size(), 64 * 163);
             rows += tile.probabilities.rows();
           };
         });
  EXPECT_EQ(rows, 3000);
}

/// Small whole numbers, whose products and sums are exact in any order.
Matrix integers(const Random& random, Index rows, Index columns) {
  return to_matrix(draw_integers(random, {"x", DType::fp32, {rows, columns}}, 1));
}

TEST(Reference, ProductsAreExactOnAnyBlockAtEverySimdLevel) {
  for (Index trial = 0; trial < 200; ++trial) {
    const Limits limits(all_simd_levels()[trial % all_simd_levels().size()]);
    const Random random = Random("product").stream(std::to_string(trial));
    const Index m = 1 + random.below(0, 15);
    const Index n = 1 + random.below(1, trial % 5 == 0 ? 600 : 80);
    const Index k = 1 + random.below(2, trial % 7 == 0 ? 600 : 20);
    const Index top = random.below(3, 3);
    const Index left = random.below(4, 70);
    const Matrix a = integers(random.stream("a"), m, k);
    const Matrix b = integers(random.stream("b"), top + k + 1, left + n + random.below(5, 2));
    const Matrix turned = b.transpose();
    const Panels panels(random.sign(6) > 0 ? strided(b) : transposed(turned),
                        random.sign(7) > 0 ? DType::fp64 : DType::fp32);
    Matrix c = Matrix::Ones(m + 1, n + 1);
    Matrix expected = c;
    multiply_add(a, panels, c.topLeftCorner(m, n), top, left);
    expected.topLeftCorner(m, n) +=
        a.matrix().lazyProduct(b.block(top, left, k, n).matrix()).array();
    ASSERT_TRUE((c == expected).all()) << m << " x " << n << " x " << k;
  }
}

TEST(GemmReference, IsTheSameHoweverItIsCutIntoBlocks) {
  for (const char* text : {"m=1 n=1100 k=700", "m=3 n=70 k=1100 trans_b=true", "m=300 n=2 k=1100",
                           "m=270 n=280 k=300 trans_a=true", "m=2 n=600 k=600 scaling=row",
                           "m=40 n=260 k=700 scaling=block trans_b=true"}) {
    const Case c = read_case(std::string("gemm path=fp8 alpha=2 beta=1 bias=true ") + text);
    const Tensors given = find_operator(c.op).fixtures.inputs_of(c);
    Tensors inputs;
    for (const TensorSpec& spec : read<Gemm>(c).signature(c.path).inputs) {
      Tensor laid_out = Tensor::empty(spec.dtype, spec.shape);
      laid_out.strides = spec.strides();
      copy_elements(given[spec.name], laid_out);
      inputs.assign(spec.name, laid_out);
    }
    const GemmProducts products(read<Gemm>(c), inputs);
    const Selection all = [](const Tensor& tensor, std::size_t) { return tensor; };
    const Matrix at_once = products.terms(products.pieces()[0], all, all).result();
    EXPECT_LT((to_matrix(gemm_reference(c, inputs)["c"]) - at_once).abs().maxCoeff(),
              1e-13 * at_once.abs().maxCoeff())
        << text;
  }
}

TEST(Reference, ExponentialsAreLibmsAtEverySimdLevel) {
  std::vector<double> exponents = {-301, 1e9, -HUGE_VAL, NAN};
  for (int i = -2000; i <= 2000; ++i) exponents.push_back(i * 0.1499);
  for (const SimdLevel level : all_simd_levels()) {
    const Limits limits(level);
    std::vector<double> values = exponents;
    EXPECT_TRUE(std::isnan(exponentiate(values.data(), values.data(), values.size(), 0, 7)));
    EXPECT_THAT(std::vector(values.begin(), values.begin() + 4),
                ElementsAre(7, testing::DoubleEq(std::exp(300)), 7, testing::IsNan()));
    for (std::size_t i = 4; i < values.size(); ++i)
      ASSERT_DOUBLE_EQ(values[i], std::exp(exponents[i]));
  }
}

}  // namespace
}  // namespace opdiff::test
