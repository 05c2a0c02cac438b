// Each looser path admits a kernel that the tighter one refuses.
#include "support/support.h"

#include <opdiff/targets/cpu/kernels.h>
#include <opdiff/tolerance/tensor_core.h>

#include <algorithm>
#include <array>
#include <span>

namespace opdiff::test {
namespace {

/// The target's kernel as it computes on `path`, whatever the case declares.
Kernel following(std::string_view target, std::string_view op, std::string_view path) {
  Kernel kernel = kernel_of(target, op);
  kernel.run = [run = kernel.run, path = find_path(path)](Case c, const Tensors& inputs,
                                                          const Tensors& outputs) {
    c.path = path;
    return run(c, inputs, outputs);
  };
  return kernel;
}

/// Plain kernels whose matrix products are rounded to the result format after each of some slices.
template <class Op>
Kernel rounding_products(Index slices) {
  return cpu::kernel<Op>(cpu::plain_machine, [=](cpu::Call<Op> call) {
    call.machine.multiply_add = [=, sound = call.machine.multiply_add, dtype = call.path.result](
                                    Index m, Index n, Index k, const float* a, const float* b,
                                    float* c) {
      for (Index i = 0; i < m; ++i) {
        float* row = c + (i * n);
        for (Index start = 0, step = ceil_div(k, slices); start < k; start += step) {
          cpu::Floats part(n);
          sound(1, n, std::min(step, k - start), a + (i * k) + start, b + (start * n), part.data());
          std::ranges::transform(cpu::rounded({dtype}, part), std::span(row, n), row,
                                 std::plus<>());
        }
      }
    };
    cpu::compute(call);
  });
}

/// Tables, products and sums all in bf16, as eager PyTorch code has them.
Kernel rope_in_bf16() {
  return cpu::kernel<Rope>(cpu::plain_machine, [](const cpu::Call<Rope>& call) {
    const Tensor y = call.outputs["y"];
    const auto one_product = [&](const char* left_out) {
      cpu::Call<Rope> half = call;
      half.inputs.assign(left_out,
                         broadcast(make_tensor(y.dtype, {1}, {0}), call.inputs["cos"].shape));
      cpu::compute(half);
      return read_values(y);
    };
    const std::vector<double> cosines = one_product("sin");
    const std::vector<double> sines = one_product("cos");
    change_values(y, [&](Index i, double) { return cosines[i] + sines[i]; });
  });
}

struct Boundary {
  std::string name;
  std::function<Kernel()> kernel;
  std::string refused_as;
  std::string passes_as;
  std::vector<std::string> settings;
};

std::vector<Boundary> boundaries() {
  std::vector<Boundary> list;
  for (const std::string op : {"gemm", "attention"}) {
    const auto add = [&](const char* target, const char* refused_as, const char* path) {
      list.push_back(
          {op + ' ' + path, [=] { return following(target, op, path); }, refused_as, path});
    };
    add("cpu", "fp32", "tf32");
    add("cpu", "tf32", "tf32-truncated");
    add("emulated:h100", "fp16", "fp16-accum");
    add("emulated:h100", "fp8", "fp8-fast-accum");
  }
  list.insert(
      list.end(),
      {{"probabilities", [] { return following("cpu", "attention", "bf16"); }, "bf16-strict",
        "bf16"},
       {"scores", [] { return rounding_products<Attention>(1); }, "bf16", "bf16-eager"},
       {"product before bias", [] { return rounding_products<Gemm>(1); }, "fp16", "fp16-eager"},
       {"split k", [] { return rounding_products<Gemm>(4); }, "bf16-eager", "bf16-split-k"},
       {"rope products",
        rope_in_bf16,
        "bf16-strict",
        "bf16",
        {"table=true", "rotary_dim=none", "kv_heads=none", "inplace=false"}}});
  return list;
}

class PathBoundary : public testing::TestWithParam<Boundary> {};

TEST_P(PathBoundary, SeparatesTheKernel) {
  const Boundary& boundary = GetParam();
  const Section loose = quick_suite(boundary.kernel(), boundary.passes_as, boundary.settings);
  EXPECT_EQ(loose.verdict, Verdict::passed) << shown(loose);
  const Section tight = quick_suite(boundary.kernel(), boundary.refused_as, boundary.settings);
  EXPECT_EQ(tight.verdict, Verdict::failed) << shown(tight);
  // Lost precision is no fault of structure.
  for (const CaseResult& result : tight.results) {
    EXPECT_FALSE(result.status == Status::failed && result.measurements.empty()) << result.text;
  }
}

INSTANTIATE_TEST_SUITE_P(All, PathBoundary, testing::ValuesIn(boundaries()),
                         [](const auto& test) { return test_name(test.param.name); });

TEST(Tolerance, Fp32AttentionMayUseThreeTf32Products) {
  const Kernel kernel = cpu::kernel<Attention>(cpu::plain_machine, [](cpu::Call<Attention> call) {
    // Every term goes into the running sum of an H100's tensor core, in three parts.
    call.machine.multiply_add = [](Index m, Index n, Index k, const float* a, const float* b,
                                   float* c) {
      const auto split = [](const float* values, Index count) {
        std::vector<double> big(values, values + count);
        std::vector<double> small = big;
        round_values({DType::tf32}, big.data(), count);
        std::ranges::transform(small, big, small.begin(), std::minus<>());
        round_values({DType::tf32}, small.data(), count);
        return std::array{big, small};
      };
      const auto left = split(a, m * k);
      const auto right = split(b, k * n);
      std::vector<double> sums(c, c + (m * n));
      for (const auto& [i, j] : {std::pair(1, 0), {0, 1}, {0, 0}}) {
        multiply_add(mma_sync_core(Gpu::h100, DType::tf32), m, n, k, {left[i].data(), k},
                     {right[j].data(), n}, {sums.data(), n});
      }
      std::ranges::copy(sums, c);
    };
    cpu::compute(call);
  });
  const Section section = quick_suite(kernel, "fp32");
  EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
}

// The mean of two values is often a tie, and probabilities that round up to 1 tip every one of
// them.
TEST(Tolerance, ResultsCrowdedAtTiesMayAllRoundOneWay) {
  for (const char* path : {"bf16", "fp16", "fp8 out_dtype=e4m3fn"}) {
    const Section section =
        run(make_plan({.targets = {"cpu"},
                       .cases = {std::string("attention batch=8 heads=32 q_len=17 kv_len=2 dim=256 "
                                             "inputs=tiny path=") +
                                 path}}))
            .sections[0];
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
  }
}

TEST(Tolerance, LeavesRoomForAGramDiagonalAndForSubnormalOperands) {
  for (const char* text : {"gemm path=bf16 m=32 n=32 k=16384 out_dtype=fp32 inputs=gram",
                           "gemm path=fp8 m=512 n=1024 k=2 out_dtype=fp32 inputs=wide-range",
                           "gemm path=fp16 m=512 n=1024 k=2 out_dtype=fp32 inputs=wide-range"}) {
    const Section section =
        run(make_plan({.targets = {"emulated:ada"}, .cases = {text}})).sections[0];
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
    EXPECT_LT(section.closest_share(), 0.5) << text;
  }
}

TEST(Tolerance, SeesAScaleThatIsATenthOfAPercentOffInBf16) {
  for (const char* op : {"rope", "gemm", "attention"}) {
    Kernel kernel = kernel_of("cpu", op);
    kernel.run = [sound = kernel.run](const Case& c, const Tensors& inputs,
                                      const Tensors& outputs) {
      const NamedTensor& result = *outputs.begin();
      Tensors wide = outputs;
      wide.assign(result.name, Tensor::empty(DType::fp32, result.tensor.shape));
      Outcome outcome = sound(c, inputs, wide);
      const std::vector<double> values = read_values(wide[result.name]);
      change_values(result.tensor, [&](Index i, double) { return values[i] * 1.001; });
      return outcome;
    };
    const std::vector<std::string> settings = {kernel.op == "rope" ? "rotary_dim=none"
                                                                   : "out_dtype=none"};
    const Section section = quick_suite(kernel, "bf16", settings);
    EXPECT_GT(section.count(Status::failed), 10) << shown(section);
  }
}

}  // namespace
}  // namespace opdiff::test
