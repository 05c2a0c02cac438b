// The two ways in which judging is made cheap: a few rows at a time, and a screen in fp32.
#include "support/support.h"

#include <opdiff/check/outputs.h>
#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/margins.h>

#include <array>
#include <cmath>

namespace opdiff::test {
namespace {

std::vector<double> shares_of(const Measurement& measurement) {
  std::vector<double> shares;
  shares.reserve(measurement.statistics.size());
  for (const Statistic& statistic : measurement.statistics) shares.push_back(statistic.share());
  return shares;
}

TEST(Expectation, InPiecesItJudgesEveryElementAsItDoesWhole) {
  for (const char* text :
       {"softmax path=bf16-eager rows=131 n=1001", "layernorm path=fp16 rows=131 n=1001",
        "rmsnorm path=bf16 rows=7 n=20001 residual=true", "glu path=bf16-approx rows=9001 n=13",
        "rope path=bf16 tokens=401 heads=3 dim=96 pairing=half rotary_dim=32 kv_heads=2",
        "gemm path=bf16 m=301 n=299 k=40 bias=true",
        "attention path=fp16 batch=1 heads=3 q_len=500 kv_len=70 dim=72"}) {
    SCOPED_TRACE(text);
    const Case c = read_case(text);
    const Operator& op = find_operator(c.op);
    const Tensors inputs = op.fixtures.inputs_of(c);
    const Tensors reference = op.reference(c, inputs);
    for (const Expectation& in_pieces : op.expectations(c, inputs)) {
      const Expectation held = in_pieces;
      EXPECT_THAT(differing_elements(held.whole().reference, reference[held.name]), IsEmpty());
      for (const Index wrong :
           {Index{0}, element_count(held.shape) / 2, element_count(held.shape) - 1}) {
        const Tensor output = converted(reference[held.name], held.dtype);
        EXPECT_TRUE(passes(measure(in_pieces, output)));
        change_values(output, [&](Index i, double x) { return i == wrong ? 3 * x + 1 : x; });
        EXPECT_FALSE(passes(measure(in_pieces, output)));
        EXPECT_EQ(shares_of(measure(in_pieces, output)), shares_of(measure(held, output)));
      }
    }
  }
}

bool is_screened(const Case& c, const Tensors& inputs, const Tensors& outputs) {
  CaseResult result;
  return passes_screen(find_operator(c.op), c, inputs, {}, outputs, result);
}

constexpr std::array screened_cases = {
    "gemm path=bf16 m=256 n=257 k=600",
    "gemm path=fp32 m=257 n=256 k=1100 trans_b=true alpha=0.5 beta=2 bias=true",
    "gemm path=fp8 m=256 n=256 k=384 scaling=block",
    "attention path=bf16 batch=1 heads=2 q_len=70 kv_len=300 dim=32 causal=bottom_right",
    "attention path=fp16 batch=1 heads=2 q_len=50 kv_len=90 dim=32 sinks=true",
    "layernorm path=bf16 rows=40 n=300"};

TEST(Screen, PassesSoundKernels) {
  for (const char* text : screened_cases) {
    const Case c = read_case(text);
    const Kernel kernel = kernel_of("cpu", c.op);
    Trial trial(find_operator(c.op), kernel, c, 1);
    trial.call_kernel();
    EXPECT_TRUE(is_screened(c, trial.inputs(), *trial.outputs())) << text;
  }
}

/// The right results, with noise, a gain, a gain by rows, or one wrong element.
Tensor spoilt(const Expectation& expectation, int how, double size) {
  const Random random("noise");
  const Tensor values = copy_of(expectation.whole().reference);
  const auto* allowance = expectation.whole().allowance.as<const double>();
  change_values(values, [&](Index i, double x) {
    const std::array moves = {
        random.sign(i) * allowance[i], std::copysign(allowance[i], x),
        random.sign(i / expectation.row_length) * std::copysign(allowance[i], x),
        i == 777 ? 8 * allowance[i] : 0};
    return x + (size * moves.at(how));
  });
  return converted(values, expectation.dtype);
}

TEST(Screen, PassesNothingThatTheRealTestFails) {
  int screened = 0;
  int failed = 0;
  for (const char* text : screened_cases) {
    const Operator& op = find_operator(read_case(text).op);
    for (const Family family : op.fixtures.families) {
      Case c = read_case(text);
      c.inputs = name_of(family);
      const Tensors inputs = op.fixtures.inputs_of(c);
      const Expectation real = op.expectations(c, inputs).front();
      for (const Expectation& screen : op.screen(c, inputs)) {
        for (int step = 0; step < 4 * 20; ++step) {
          const Tensor output = spoilt(real, step % 4, std::exp2((step - 40) / 6.0));
          const bool is_passed = passes_within(margins::screened, measure(screen, output));
          const bool is_right = passes(measure(real, output));
          EXPECT_TRUE(is_right || !is_passed) << to_text(c) << ", step " << step;
          screened += static_cast<int>(is_passed);
          failed += static_cast<int>(!is_right);
        }
      }
    }
  }
  EXPECT_GT(screened, 300);
  EXPECT_GT(failed, 300);
}

/// Both operands of a GEMM, or q and k, changed by `change(is_second, row, column, value)`.
Tensors inputs_with(const Case& c,
                    const std::function<double(bool, Index, Index, double)>& change) {
  Tensors inputs = find_operator(c.op).fixtures.inputs_of(c);
  for (const bool is_second : {false, true}) {
    const Tensor& tensor = (inputs.begin() + static_cast<int>(is_second))->tensor;
    const Index length = tensor.shape.back();
    change_values(tensor,
                  [&](Index i, double x) { return change(is_second, i / length, i % length, x); });
  }
  return inputs;
}

TEST(Screen, HasTheRealSpreadsAndNoWiderAllowanceWhereverAnOutlierLies) {
  for (const char* text :
       {"gemm path=bf16 m=256 n=256 k=1024 out_dtype=fp32", "gemm path=bf16 m=256 n=256 k=1024"}) {
    const Case c = read_case(text);
    const Tensors inputs = inputs_with(c, [](bool is_b, Index row, Index column, double x) {
      if (!is_b) return std::abs(x);
      const double of_column = row == 256 ? 256 : 0x1p-14;
      return column == 3 ? of_column : x;
    });
    const Expectation real = find_operator(c.op).expectations(c, inputs).at(0);
    const Expectation screen = find_operator(c.op).screen(c, inputs).at(0);
    EXPECT_EQ(screen.spreads[0].value, real.spreads[0].value);
    const std::vector<double> wide = read_values(real.whole().allowance);
    EXPECT_TRUE(std::ranges::equal(read_values(screen.whole().allowance), wide,
                                   [](double own, double most) { return own <= 1.001 * most; }));
    if (real.dtype == DType::fp32) {
      EXPECT_THAT(differing_elements(screen.whole().reference, real.whole().reference), IsEmpty());
    }
  }
}

TEST(Screen, PassesNothingWhereHugeTermsCancel) {
  for (const char* text : {"gemm path=bf16 m=256 n=256 k=512",
                           "attention path=bf16 batch=1 heads=1 q_len=64 kv_len=64 dim=64"}) {
    const Case c = read_case(text);
    const bool is_gemm = c.op == "gemm";
    const Tensors inputs = inputs_with(c, [&](bool is_second, Index row, Index column, double x) {
      const Index from_end = (is_gemm ? 511 : 63) - (is_gemm && is_second ? row : column);
      const double huge = is_second && from_end == 0 ? -65536 : 65536;
      return from_end < 2 ? huge : x;
    });
    // What a kernel in fp32 makes of it, which shows nothing.
    const Kernel kernel = kernel_of("cpu", c.op);
    const TensorSpec spec = find_operator(c.op).definition.signature(c).outputs[0];
    Tensors outputs;
    outputs.assign(spec.name, Tensor::empty(spec.dtype, spec.shape));
    kernel.run(c, inputs, outputs);
    for (const Expectation& screen : find_operator(c.op).screen(c, inputs))
      outputs.assign(spec.name, converted(screen.whole().reference, spec.dtype));
    EXPECT_FALSE(is_screened(c, inputs, outputs)) << text;
  }
}

TEST(Screen, StandsAsideWhereFp32LacksTheRange) {
  for (const char* text : {screened_cases[0], screened_cases[3]}) {
    const Case c = read_case(text);
    const Operator& op = find_operator(c.op);
    for (const double factor : {0x1p70, c.op == "gemm" ? 0x1p-30 : 64.0, double{NAN}}) {
      const Tensors inputs = op.fixtures.inputs_of(c);
      for (const auto& [name, tensor] : inputs)
        change_values(tensor, [&](Index, double x) { return x * factor; });
      EXPECT_THAT(op.screen(c, inputs), IsEmpty()) << text << ", times " << factor;
    }
  }
}

}  // namespace
}  // namespace opdiff::test
