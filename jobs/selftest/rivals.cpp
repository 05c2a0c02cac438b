#include <opdiff/jobs/selftest/rivals.h>

#include <opdiff/check/judge.h>
#include <opdiff/core/threads.h>
#include <opdiff/targets/registry.h>
#include <opdiff/targets/variants/eager.h>

#include <algorithm>
#include <cmath>
#include <mutex>

namespace opdiff {
namespace {

using Verdicts = std::array<bool, rival_names.size()>;
using Compute = std::function<void(const Case&, const Tensors&, const Tensors&)>;

/// Empty if the kernel throws.
std::optional<Tensors> results_of(const Operator& op, const Case& c, const Tensors& inputs,
                                  const Compute& run) {
  const Signature signature = op.definition.signature(c);
  const GuardedCall call(signature, inputs, 1);
  for (const TensorSpec& spec : signature.outputs) {
    if (spec.overwrites.empty()) clear(call.outputs()[spec.name]);
  }
  if (attempt([&] { run(c, call.inputs(), call.outputs()); })) return {};
  if (op.definition.blank) op.definition.blank(c, inputs, call.outputs());
  return call.outputs();
}

/// torch.testing's rtol and atol. It compares 8-bit formats exactly.
std::pair<double, double> default_tolerances(DType dtype) {
  if (dtype == DType::fp32) return {1.3e-6, 1e-5};
  if (dtype == DType::fp16) return {1e-3, 1e-5};
  return dtype == DType::bf16 ? std::pair(1.6e-2, 1e-5) : std::pair(0.0, 0.0);
}

/// True where a rule objects. A NaN does so in each.
Verdicts objections_to(bool has_products, const Tensor& output, const Tensor& reference,
                       const Tensor& eager) {
  const std::vector<double> out = read_values(output);
  const std::vector<double> exact = read_values(reference);
  const std::vector<double> ideal = read_values(converted(reference, output.dtype));
  const std::vector<double> usual = read_values(eager);
  const auto [rtol, atol] = default_tolerances(output.dtype);
  Verdicts objects{};
  double worst = 0;
  double worst_eager = 0;
  double squares = 0;
  double norm = 0;
  double own_norm = 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (!std::isfinite(ideal[i]) && (out[i] == ideal[i] || std::isnan(ideal[i]))) continue;
    const double error = std::abs(out[i] - ideal[i]);
    if (!std::isfinite(error)) return {true, true, true, true, true};
    objects[0] |= error > atol + rtol * std::abs(ideal[i]);
    objects[1] |= error > 1e-2 + 1e-2 * std::abs(ideal[i]);
    worst = std::max(worst, std::abs(out[i] - exact[i]));
    worst_eager = std::max(worst_eager, std::abs(usual[i] - exact[i]));
    squares += error * error;
    norm += ideal[i] * ideal[i];
    own_norm += out[i] * out[i];
  }
  objects[2] = worst > 2 * worst_eager;
  // ggml's test-backend-ops allows 5e-4 where there is a matrix product, and 1e-7 elsewhere.
  objects[3] = squares > (has_products ? 5e-4 : 1e-7) * norm;
  objects[4] = squares > 1e-3 * (norm + own_norm);
  return objects;
}

}  // namespace

Objections ask_rivals(const SectionPlan& plan, bool is_faulty) {
  const Operator& op = *plan.op;
  const Target cpu = load_target("cpu");
  const Kernel& plain = *std::ranges::find(cpu.kernels, op.definition.name, &Kernel::op);
  Objections all;
  std::mutex mutex;
  const auto ask = [&](Index place) {
    const Case& c = plan.cases[place];
    if (op.fixtures.probe_of(c) != nullptr || !c.far.empty()) return;
    if (const std::scoped_lock lock(mutex); std::ranges::all_of(all.on_gaussians, std::identity()))
      return;
    const Tensors inputs = op.fixtures.inputs_of(c);
    const Tensors reference = op.reference(c, inputs);
    const std::optional<Tensors> eager = results_of(op, c, inputs, variants::compute_eagerly);
    const auto verdicts_on = [&](const Compute& run) {
      const std::optional<Tensors> outputs = results_of(op, c, inputs, run);
      if (!outputs || !eager) return Verdicts{true, true, true, true, true};
      Verdicts any{};
      for (const auto& [name, tensor] : *outputs)
        std::ranges::transform(
            any,
            objections_to(variants::has_matrix_product(c), tensor, reference[name], (*eager)[name]),
            any.begin(), std::logical_or<>());
      return any;
    };
    const Verdicts own = verdicts_on(plan.kernel.run);
    const Verdicts sound = is_faulty && own != Verdicts{} ? verdicts_on(plain.run) : Verdicts{};
    const std::scoped_lock lock(mutex);
    for (std::size_t rule = 0; rule < own.size(); ++rule) {
      all.on_all_families[rule] |= own[rule] && !sound[rule];
      all.on_gaussians[rule] |= own[rule] && !sound[rule] && c.inputs == name_of(Family::normal);
    }
  };
  if (plan.kernel.reentrant) {
    parallel_for(std::ssize(plan.cases), ask);
  } else {
    for (Index place = 0; place < std::ssize(plan.cases); ++place) ask(place);
  }
  return all;
}

}  // namespace opdiff
