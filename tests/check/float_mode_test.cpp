// The rounding mode and flush-to-zero of a kernel, or of its caller, change nothing of opdiff's.
#include "support/support.h"

#include <opdiff/core/threads.h>
#include <opdiff/gtest.h>
#include <opdiff/jobs/gate/self_check.h>

#include <oneapi/tbb/parallel_for.h>
#include <xmmintrin.h>

#include <atomic>
#include <cfenv>
#include <thread>

namespace opdiff::test {
namespace {

constexpr unsigned flags = 0x3f;
constexpr unsigned usual = 0x1f80;
/// Flush-to-zero, denormals-are-zero and rounding upward.
constexpr unsigned unusual = usual | 0x8040 | 0x4000;

unsigned mode() { return _mm_getcsr() & ~flags; }

void spoil() {
  std::fesetround(FE_UPWARD);
  _mm_setcsr(unusual);
}

class FloatModes : public testing::Test {
 protected:
  void TearDown() override { std::fesetenv(FE_DFL_ENV); }
};

/// A product of subnormals and large numbers, whose results are ordinary.
struct Product {
  static constexpr Index size = 96;

  Product() : a(size * size), b(size * size), c(size * size) {
    for (Index i = 0; i < size * size; ++i) {
      a[i] = std::ldexp(static_cast<float>((i * 37 % 101) + 1), -140);
      b[i] = std::ldexp(static_cast<float>((i * 53 % 89) - 40), 110);
    }
    for (Index i = 0; i < size * size; ++i) {
      for (Index p = 0; p < size; ++p)
        c[i] += a[(i / size * size) + p] * b[(p * size) + (i % size)];
    }
  }

  static Tensor view(std::vector<float>& values) { return tensor_at(values.data(), {size, size}); }
  std::vector<Tensor> inputs() { return {view(a), view(b)}; }
  std::vector<double> reference() {
    return read_values(
        reference_of(find_operator("gemm"), parse_statement("gemm"), {inputs(), {}})["c"]);
  }

  std::vector<float> a, b, c;
};

/// Sound in any mode. It notes those that it was called in, and leaves the unusual one behind.
struct Spy {
  Outcome operator()(const Call& call) const {
    seen->push_back(mode());
    std::fesetenv(FE_DFL_ENV);
    sound.run(call.c, call.inputs, call.outputs);
    if (spoils) spoil();
    return {};
  }

  bool spoils = false;
  Kernel sound = kernel_of("cpu", "softmax");
  std::shared_ptr<std::vector<unsigned>> seen = std::make_shared<std::vector<unsigned>>();
};

constexpr const char* statement = "softmax path=fp32 rows=3 n=33,200 deterministic=true";

Report check(const Spy& spy) {
  return run(make_plan({}, "own", {{parse_statement(statement), spy}}));
}

/// The bits of the inputs and outputs, and each statistic, which the reference's bits go into.
std::vector<std::string> figures_of(const Report& report) {
  std::vector<std::string> figures;
  for (const CaseResult& result : report.sections.at(0).results) {
    figures.push_back(testing::PrintToString(
        std::tuple(result.text, name_of(result.status), result.input_hash, result.output_hash)));
    for (const Measurement& measurement : result.measurements) {
      for (const Statistic& each : measurement.statistics)
        figures.push_back(std::to_string(std::bit_cast<std::uint64_t>(each.value)));
    }
  }
  return figures;
}

TEST_F(FloatModes, EachCallGetsTheCallersAndNoneChangesAReport) {
  const Report plain = check({});
  ASSERT_EQ(plain.verdict(), Verdict::passed);
  const Spy spoiler{true};
  EXPECT_EQ(figures_of(check(spoiler)), figures_of(plain));
  EXPECT_THAT(*spoiler.seen, testing::Each(usual));
  EXPECT_EQ(mode(), usual);

  spoil();
  const Spy spy;
  const Report report = check(spy);
  EXPECT_EQ(mode(), unusual);
  EXPECT_THAT(*spy.seen, testing::Each(unusual));
  EXPECT_EQ(figures_of(report), figures_of(plain));
  EXPECT_EQ(choose_named("fact", "flush_to_zero", report.identity.host).value, "on");
  EXPECT_EQ(choose_named("fact", "rounding", report.identity.host).value, "directed");
}

TEST_F(FloatModes, TestsAndSelfChecksDoNotDependOnIt) {
  const Spy spy;
  const auto all_figures = [&] {
    std::vector<std::vector<std::string>> all = {{self_check({{statement, spy}}).hash}};
    for (const Unit& unit : units_of("own", statement, spy, nullptr))
      all.push_back(figures_of(unit.run()));
    return all;
  };
  const auto plain = all_figures();
  spy.seen->clear();
  spoil();
  EXPECT_EQ(all_figures(), plain);
  EXPECT_THAT(*spy.seen, testing::Each(unusual));
  EXPECT_EQ(mode(), unusual);
}

TEST_F(FloatModes, SubnormalsReachTheReference) {
  Product product;
  std::vector<float> zeros(product.c.size());
  const std::vector<double> plain = product.reference();
  spoil();
  EXPECT_EQ(product.reference(), plain);
  EXPECT_THAT(Product::view(product.c), IsResultOf("gemm", product.inputs()));
  EXPECT_THAT(Product::view(zeros), testing::Not(IsResultOf("gemm", product.inputs())));
  EXPECT_EQ(mode(), unusual);
}

TEST_F(FloatModes, ACallersTrapsDoNotFireInOpdiff) {
  Product product;
  std::vector<float> zeros(product.c.size());
  feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
  EXPECT_THAT(Product::view(zeros), testing::Not(IsResultOf("gemm", product.inputs())));
  EXPECT_EQ(fegetexcept(), FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
}

// On a new thread, oneTBB has not yet taken note of any mode.
TEST_F(FloatModes, ThreadsThatAKernelSharesDoNotCarryIt) {
  std::atomic<int> spoilt = 0;
  std::thread([&] {
    spoil();
    tbb::parallel_for(0, 64, [](int) { spoil(); });
    parallel_for(64, [&](Index) { spoilt += static_cast<int>(mode() != usual); });
    EXPECT_EQ(mode(), unusual);
  }).join();
  EXPECT_EQ(spoilt, 0);
}

TEST_F(FloatModes, NorDoTheyCarryOpdiffsToAKernel) {
  Product product;
  std::atomic<int> lost = 0;
  std::thread([&] {
    spoil();
    product.reference();
    tbb::parallel_for(0, 64, [&](int) { lost += static_cast<int>(mode() != unusual); });
  }).join();
  EXPECT_EQ(lost, 0);
}

}  // namespace
}  // namespace opdiff::test
