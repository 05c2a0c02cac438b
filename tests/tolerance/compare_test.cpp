// The deciding half, on made-up references and outputs.
#include "support/support.h"

#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/terms.h>

#include <cmath>
#include <limits>

namespace opdiff::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// Each element's scale is 1.
Expectation expectation_of(DType dtype, const Tensor& reference, Term::Width width, double spread,
                           const std::vector<Emulation>& emulations = {}) {
  const Index length = reference.shape.back();
  const Sample sample = Eigen::Array<Index, 1, Eigen::Dynamic>::LinSpaced(length, 0, length - 1);
  return expect({"out", dtype, reference.shape}, reference, length, sample,
                {{"made up", width,
                  [=](const Rows& rows) -> Matrix { return Matrix::Ones(rows.count, length); },
                  spread, emulations}});
}

double ratio(DType dtype, double reference, double output, bool either_infinity = false) {
  Expectation expectation =
      expectation_of(dtype, make_tensor(DType::fp64, {1}, {reference}), Term::Width::fp32, 0x1p-12);
  expectation.either_infinity = either_infinity;
  return excess_ratios(expectation, make_tensor(dtype, {1}, {output}))[0];
}

TEST(Compare, ExcessErrorLeavesOutHalfAnUlp) {
  EXPECT_EQ(ratio(DType::bf16, 1 + 0x1p-8, 1), 0);
  EXPECT_EQ(ratio(DType::bf16, 1 + 0x1p-8 + 0x3p-10, 1), 3);
  EXPECT_EQ(ratio(DType::fp16, 0x1p-25, 0), 0);
}

TEST(Compare, NonFiniteOutputsAreHeldToTheRoundedReference) {
  EXPECT_EQ(ratio(DType::fp16, 70000, infinity), 0);
  EXPECT_LT(ratio(DType::fp16, 65520 - 0x1p-11, infinity), 1);
  EXPECT_GT(ratio(DType::fp16, 70000, 65504), 8);
  EXPECT_EQ(ratio(DType::fp16, 70000, -infinity), infinity);
  EXPECT_EQ(ratio(DType::fp16, 65000, infinity), infinity);
  EXPECT_EQ(ratio(DType::fp16, 1, nan), infinity);
  EXPECT_EQ(ratio(DType::fp32, -infinity, -infinity), 0);
  EXPECT_EQ(ratio(DType::fp32, -infinity, nan), infinity);
  EXPECT_EQ(ratio(DType::fp32, -infinity, -1e38), infinity);
  EXPECT_EQ(ratio(DType::fp32, -infinity, infinity), infinity);
  EXPECT_EQ(ratio(DType::fp32, -infinity, infinity, true), 0);
  EXPECT_EQ(ratio(DType::fp32, -infinity, nan, true), infinity);
}

TEST(Compare, ANanStatisticFails) {
  EXPECT_FALSE(passes({"out", {{"rms", nan, 1}}}));
  EXPECT_FALSE(passes({"out", {{"rms", 0.5, nan}}}));
  EXPECT_TRUE(passes({"out", {{"rms", 1, 1}}}));
}

TEST(Compare, TheSpreadIsThatOfTheWorstEmulation) {
  const Tensor reference = make_tensor(DType::fp64, {4}, {1, 2, 3, 4});
  const Matrix exact = as_matrix(reference);
  const std::vector<Emulation> emulations = {{"good", exact + 0.125}, {"poor", exact - 0.25}};
  const Expectation measured =
      expectation_of(DType::fp32, reference, Term::Width::narrow, 0.01, emulations);
  EXPECT_EQ(measured.spreads[0].set_by, "poor");
  EXPECT_THAT(read_values(measured.whole().allowance), testing::Each(1.5 * 0.25));
  const Expectation floored =
      expectation_of(DType::fp32, reference, Term::Width::fp32, 0.5, emulations);
  EXPECT_EQ(floored.spreads[0].set_by, "floor");
  EXPECT_THAT(read_values(floored.whole().allowance), testing::Each(4 * 0.5));
}

/// The statistics that fail when 64 rows of 256 normal values are changed, with an rms of 0.002
/// due.
std::vector<std::string> failures(const std::function<double(Index, double)>& change) {
  const Tensor reference = draw_tensor(Random("rows"), {"out", DType::fp32, {64, 256}}, {});
  const Tensor exact = make_tensor(DType::fp64, reference.shape, read_values(reference));
  change_values(reference, change);
  std::vector<std::string> names;
  const Expectation expectation = expectation_of(DType::fp32, exact, Term::Width::narrow, 0.002);
  for (const Statistic& statistic : measure(expectation, reference).statistics) {
    if (statistic.share() > 1) names.push_back(statistic.name);
  }
  return names;
}

TEST(Compare, EachStatisticSeesAFaultThatTheOthersMiss) {
  const Random noise("noise");
  EXPECT_THAT(failures([&](Index i, double x) { return x + (0.002 * noise.sign(i)); }), IsEmpty());
  EXPECT_THAT(failures([](Index i, double x) { return i == 999 ? x + 0.03 : x; }),
              ElementsAre("peak"));
  EXPECT_THAT(failures([&](Index i, double x) { return x + (0.004 * noise.sign(i)); }),
              ElementsAre("rms"));
  EXPECT_THAT(failures([](Index, double x) { return x * 1.0003; }), ElementsAre("mean gain"));
  EXPECT_THAT(failures([](Index i, double x) { return x * (i / 256 % 2 == 0 ? 1.001 : 0.999); }),
              ElementsAre("row gain"));
}

}  // namespace
}  // namespace opdiff::test
