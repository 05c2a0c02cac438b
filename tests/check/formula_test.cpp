#include "support/support.h"

#include <opdiff/check/formula.h>
#include <opdiff/check/units.h>
#include <opdiff/check/verify.h>
#include <opdiff/report/text.h>

#include <algorithm>
#include <cmath>

namespace opdiff::test {
namespace {

const Operator& scaled_norm() {
  static const Operator op = make_operator(
      "norm: x[rows, n], fp32 w[n] -> y[rows, n], fp32 rms[rows]; eps=1e-6", [](const auto& call) {
        using Number = typename std::decay_t<decltype(call)>::Number;
        const auto [x, w, y, rms] =
            std::tuple(call.tensor("x"), call.tensor("w"), call.tensor("y"), call.tensor("rms"));
        for (Index row = 0; row < x.shape[0]; ++row) {
          Number squares = 0;
          for (Index i = 0; i < x.shape[1]; ++i) squares += x(row, i) * x(row, i);
          rms(row) = std::sqrt((squares / Number(x.shape[1])) + Number(call.number("eps")));
          for (Index i = 0; i < x.shape[1]; ++i) y(row, i) = x(row, i) / rms(row) * w(i);
        }
      });
  return op;
}

struct Faults {
  float eps = 1e-6F;
  Index longest = 1 << 30;
  Rounding rounding = Rounding::nearest_even;
  float scale = 1;
};

/// Sums in eight lanes, and multiplies by a reciprocal.
Report judge_norm(const std::string& path, const Faults& faults) {
  const auto kernel = [&](const Call& call) -> Outcome {
    std::vector<double> x = read_values(call.inputs["x"]);
    const std::vector<double> w = read_values(call.inputs["w"]);
    const Index n = call.size("n");
    for (Index row = 0; row < call.size("rows"); ++row) {
      std::vector<float> lanes(8);
      for (Index i = 0; i < std::min(n, faults.longest); ++i)
        lanes[i % 8] += static_cast<float>(x[(row * n) + i] * x[(row * n) + i]);
      float squares = 0;
      for (const float lane : lanes) squares += lane;
      const float rms = call.outputs["rms"].as<float>()[row] =
          std::sqrt((squares / static_cast<float>(n)) + faults.eps);
      for (Index i = 0; i < n; ++i)
        x[(row * n) + i] = static_cast<float>(x[(row * n) + i] * w[i]) * (faults.scale / rms);
    }
    write_values(x.data(), call.outputs["y"], faults.rounding);
    return {};
  };
  return run(
      make_plan({}, "test", {{parse_statement("norm path=" + path), kernel}}, &scaled_norm()));
}

TEST(Formula, ASoundKernelPasses) {
  const Report report = judge_norm("fp32,bf16,bf16-strict,fp16,fp8", {});
  EXPECT_EQ(report.verdict(), Verdict::passed) << to_text(report);
}

TEST(Formula, SubtleFaultsFail) {
  EXPECT_EQ(judge_norm("bf16", {.eps = 1e-5F}).verdict(), Verdict::failed);
  EXPECT_EQ(judge_norm("bf16-strict", {.longest = 4096}).verdict(), Verdict::failed);
  EXPECT_EQ(judge_norm("bf16", {.scale = 1.005F}).verdict(), Verdict::failed);
  EXPECT_EQ(judge_norm("bf16-strict", {.rounding = Rounding::toward_zero}).verdict(),
            Verdict::failed);
  EXPECT_EQ(judge_norm("fp32", {.scale = 1.00001F}).verdict(), Verdict::failed);
}

TEST(Formula, AnExpThatOverflowsFails) {
  const auto softmax = [](auto x, auto y, bool takes_maximum) {
    for (Index row = 0; row < x.shape[0]; ++row) {
      const auto top = takes_maximum ? *std::max_element(&x(row, 0), &x(row, x.shape[1])) : 0;
      auto sum = top * 0;
      for (Index i = 0; i < x.shape[1]; ++i) sum += y(row, i) = std::exp(x(row, i) - top);
      for (Index i = 0; i < x.shape[1]; ++i) y(row, i) *= 1 / sum;
    }
  };
  const Operator op = make_operator("softmax: x[rows, n] -> y[rows, n]", [&](const auto& call) {
    softmax(call.tensor("x"), call.tensor("y"), true);
  });
  for (const bool takes_maximum : {true, false}) {
    const auto kernel = [&](const Call& call) -> Outcome {
      softmax(view_of<float>("x", call.inputs["x"]), view_of<float>("y", call.outputs["y"]),
              takes_maximum);
      return {};
    };
    const Report report =
        run(make_plan({}, "test", {{parse_statement("softmax path=fp32"), kernel}}, &op));
    EXPECT_EQ(report.verdict(), takes_maximum ? Verdict::passed : Verdict::failed)
        << to_text(report);
  }
}

TEST(Formula, TheCallersOwnTensorsCanBeVerified) {
  const auto tensor = [](const Shape& shape, const std::vector<double>& values) {
    return make_tensor(DType::fp32, shape, values);
  };
  const auto verdict = [&](double last) {
    return verify(scaled_norm(), parse_statement("eps=0"),
                  {{tensor({1, 2}, {1, 7}), tensor({2}, {10, 5})}},
                  {{tensor({1, 2}, {2, last})}, {tensor({1}, {5})}})
        .verdict();
  };
  EXPECT_EQ(verdict(7), Verdict::passed);
  EXPECT_EQ(verdict(7.001), Verdict::failed);
}

// Under GoogleTest the cases are then skipped, and `coverage` fails.
TEST(Formula, OneThatIsNeverFinitePassesNothing) {
  for (const double factor : {NAN, INFINITY}) {
    const Operator op = make_operator("f: x[n] -> y[n]", [=](const auto& call) {
      for (Index i = 0; i < call.size("n"); ++i) call.tensor("y")(i) = call.tensor("x")(i) * factor;
    });
    const auto kernel = [=](const Call& call) -> Outcome {
      copy_elements(call.inputs["x"], call.outputs["y"]);
      change_values(call.outputs["y"], [=](Index, double x) { return x * factor; });
      return {};
    };
    const std::vector<Unit> units = units_of("test", "path=fp32 n=100", kernel, &op);
    EXPECT_EQ(choose_named("test", "fp32_n100_normal", units).run().verdict(), Verdict::unjudged);
    EXPECT_EQ(choose_named("test", "fp32_coverage", units).run().verdict(), Verdict::unjudged);
  }
}

TEST(Formula, AWrongSignatureIsRefused) {
  for (const auto& [text, words] : {std::pair("x[n] -> y[n]", "must have the form"),
                                    {"f: x[n]", "must have the form"},
                                    {"f: x -> y[n]", "is no tensor"},
                                    {"f: x[n] -> x[n]", "two tensors named x"},
                                    {"f: int32 x[n] -> y[n]", "not a floating-point format"},
                                    {"f: x[] -> y[n]", "needs an axis"},
                                    {"f: x[n] -> y[n]; eps=small", "eps must be a number"}}) {
    EXPECT_THAT(refusal([&] { make_operator(text, [](const auto&) {}); }), HasSubstr(words))
        << text;
  }
}

}  // namespace
}  // namespace opdiff::test
