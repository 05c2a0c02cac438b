// Holds the tensor-core model to a real GPU where the published measurements are silent. Exits with
// 1 if any result differs, after showing the first of each experiment.
#include <opdiff/check/guards.h>
#include <opdiff/check/operators.h>
#include <opdiff/core/values.h>
#include <opdiff/targets/registry.h>
#include <opdiff/tolerance/tensor_core.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

constexpr Index side = 64;

/// An element, from a normal value and a number below 64.
using Operand = std::function<double(double normal, Index pick)>;

struct Experiment {
  std::string question;
  std::vector<std::string> paths;
  Index k;
  Operand a;
  Operand b;
};

std::vector<Experiment> experiments() {
  const auto times = [](double factor) { return [=](double x, Index) { return x * factor; }; };
  const auto spread = [](double x, Index pick) {
    return std::ldexp(x, static_cast<int>(pick % 10) - 5);
  };
  const auto special = [](double x, Index pick) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (pick == 0) return x > 1 ? std::nan("") : std::copysign(infinity, x);
    return pick < 8 ? 0 : x;
  };
  const std::vector<std::string> all = {"tf32", "bf16", "fp16", "fp8-fast-accum"};
  return {
      {"block length, and for FP8 the split of a block", all, 32, spread, spread},
      {"a chain of blocks, each with a non-zero c", all, 512, spread, spread},
      {"subnormal operands", {"fp16"}, 32, times(0x1p-17), spread},
      {"subnormal operands", {"bf16", "tf32"}, 32, times(0x1p-129), times(0x1p100)},
      {"subnormal operands", {"fp8-fast-accum"}, 32, times(0x1p-8), spread},
      {"subnormal results", {"bf16", "tf32"}, 32, times(0x1p-65), times(0x1p-65)},
      {"a floor for the common exponent", {"bf16", "tf32"}, 32, times(0x1p-72), times(0x1p-72)},
      {"products and sums beyond fp32", {"bf16", "tf32"}, 16, times(0x1p63), times(0x1p63)},
      {"infinities and NaNs", {"tf32", "bf16", "fp16"}, 16, special, special},
      {"the sign of a zero sum", all, 32, times(0), spread},
      {"the sign of a sum that cancels", all, 4,
       [](double x, Index) { return std::copysign(1.5, x); }, [](double, Index) { return -1.0; }},
      {"zeros among the operands", all, 32,
       [](double x, Index pick) { return pick < 48 ? 0 : x / 32; }, spread},
      {"the low 13 bits of a tf32 operand", {"tf32-truncated"}, 32, spread, spread},
  };
}

/// One line of k values for each row of a or column of b.
Tensor draw_lines(const Random& random, DType dtype, Index k, const Operand& operand) {
  return generate_tensor(dtype, {side, k}, [&](Index first, Index count, double* values) {
    random.fill_normal(first, count, values);
    const Random picks = random.stream("picks");
    for (Index i = 0; i < count; ++i) values[i] = operand(values[i], picks.below(first + i, 64));
  });
}

bool same_bits(double a, double b) {
  return std::isnan(a) ? std::isnan(b)
                       : std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
}

bool measure(const std::string& target, const Kernel& kernel, const TensorCore& core,
             const Path& path, const Experiment& experiment) {
  const Case c = read_case(fmt::format("gemm path={} m={} n={} k={} trans_b=true out_dtype=fp32",
                                       path.name, side, side, experiment.k));
  // Only the truncating path is given bits that the tensor core has to drop.
  const DType drawn = path.admits(Shortcut::truncated_operands) ? path.storage : path.operand;
  const Random random(experiment.question);
  Tensor a = draw_lines(random.stream("a"), drawn, experiment.k, experiment.a);
  Tensor b = draw_lines(random.stream("b"), drawn, experiment.k, experiment.b).swap_axes(0, 1);
  a.dtype = b.dtype = path.storage;
  Tensors inputs;
  inputs.assign("a", a);
  inputs.assign("b", b);
  const GuardedCall call(find_operator(c.op).definition.signature(c), inputs, 0);
  const Outcome outcome = kernel.run(c, call.inputs(), call.outputs());
  const std::string label = fmt::format("{} {}, {}", target, path.name, experiment.question);
  if (const auto* declined = std::get_if<Unsupported>(&outcome)) {
    throw UsageError(fmt::format("{}: not measured: {}", label, declined->reason));
  }

  a.dtype = b.dtype = path.operand;
  std::vector<double> model(side * side);
  multiply_add(core, side, side, experiment.k, {read_values(a).data(), experiment.k},
               {read_values(b).data(), side}, {model.data(), side});
  const std::vector<double> real = read_values(call.outputs()["c"]);
  std::vector<Index> wrong;
  for (Index i = 0; i < side * side; ++i) {
    if (!same_bits(real[i], model[i])) wrong.push_back(i);
  }
  fmt::print("{}: {} of {} as modelled\n", label, (side * side) - std::ssize(wrong), side * side);
  if (wrong.empty()) return true;
  fmt::print("  measured {:a}, modelled {:a}\n  a {:a}\n  b {:a}\n", real[wrong[0]],
             model[wrong[0]], fmt::join(read_values(a[wrong[0] / side]), " "),
             fmt::join(read_values(b.slice(1, wrong[0] % side, 1)), " "));
  return false;
}

/// opdiff's own kernel issues mma.sync. cuBLASLt is the way to FP8 wgmma and tcgen05.mma, though it
/// does not promise to take k in order.
bool measure_all(const std::string& name) {
  const Target target = load_target(name);
  const Kernel& kernel = *std::ranges::find(target.kernels, "gemm", &Kernel::op);
  const std::string capability = choose_named("key", "capability", kernel.identity).value;
  const std::optional<Gpu> gpu = gpu_of_capability(std::stoi(capability));
  if (!gpu) throw UsageError("there is no model of sm_" + capability);
  const bool native = name.starts_with("cublas");
  if (native && !tensor_core(*gpu, DType::e4m3fn))
    throw UsageError("this GPU has no FP8 to measure");
  bool agrees = true;
  for (const Experiment& experiment : experiments()) {
    for (const std::string& path_name : experiment.paths) {
      const Path& path = find_path(path_name);
      const std::optional<TensorCore> core = tensor_core(*gpu, path.operand);
      if (!core || (native && !path.is_fp8())) continue;
      agrees &= measure(name, kernel, native ? *core : mma_sync_core(*gpu, path.operand), path,
                        experiment);
    }
  }
  return agrees;
}

}  // namespace
}  // namespace opdiff

int main(int argc, char** argv) {
  try {
    opdiff::choose("target", argc == 2 ? argv[1] : "", {"cuda", "cublas", "cuda:on-host"});
    return opdiff::measure_all(argv[1]) ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
