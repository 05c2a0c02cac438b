#include <opdiff/check/outputs.h>

#include <opdiff/check/describe.h>
#include <opdiff/core/values.h>
#include <opdiff/fixtures/family.h>
#include <opdiff/tolerance/compare.h>
#include <opdiff/tolerance/margins.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff {
namespace {

Tensor filled_like(const Expectation& expectation, double value) {
  return broadcast(make_tensor(expectation.dtype, {1}, {value}), expectation.shape);
}

bool is_the_answer(const Expectation& expectation, const std::vector<double>& values) {
  return std::equal(values.begin(), values.end(), expectation.whole().reference.as<const double>());
}

bool a_constant_would_pass(const Expectation& first) {
  if (rejects_constants(first)) return false;
  const auto* reference = first.whole().reference.as<const double>();
  const auto [least, most] =
      std::minmax_element(reference, reference + first.whole().reference.size());
  // Along an axis of size 1, a constant can be nearly the answer, as it is for a norm.
  const bool is_constant = *most - *least <= (first.shape.back() == 1 ? std::abs(*most) / 64 : 0);
  return !is_constant && !rejects(first, filled_like(first, (*least + *most) / 2));
}

std::string why_it_cannot_fail(const Tensors& inputs, const Tensors& essential,
                               const Expectation& first) {
  for (const auto& [name, tensor] : essential) {
    if (std::string reason = degeneracy(name, tensor); !reason.empty()) return reason;
  }
  // Along an axis of size 1, 0 can be the very answer, as it is for a log softmax.
  const bool zero_is_due = first.shape.back() == 1 && essential.size() > 0 &&
                           is_the_answer(first, std::vector<double>(element_count(first.shape)));
  if (!zero_is_due && !rejects(first, filled_like(first, 0)))
    return "an output of zeros would pass";

  if (a_constant_would_pass(first)) return "a constant output would pass";
  for (const auto& [name, tensor] : inputs) {
    if (tensor.shape != first.shape || is_integer(tensor.dtype)) continue;
    // A copy of an input can be the very answer, as v is when a query sees one key.
    if (!rejects(first, tensor) && !is_the_answer(first, read_values(tensor))) {
      return fmt::format("a copy of {} would pass", name);
    }
  }
  return "";
}

/// Whether the real expectation, which is wider than the screen, would have no such reason either.
bool plainly_can_fail(const Tensors& inputs, const Tensors& essential, const Expectation& screen) {
  const auto is_varied = [](const NamedTensor& input) {
    return degeneracy(input.name, input.tensor).empty();
  };
  const auto is_no_answer = [&](const NamedTensor& input) {
    return input.tensor.shape != screen.shape || is_integer(input.tensor.dtype) ||
           rejects_last_row(screen, input.tensor, margins::screen_berth);
  };
  return std::ranges::all_of(essential, is_varied) && std::ranges::all_of(inputs, is_no_answer) &&
         rejects_last_row(screen, filled_like(screen, 0), margins::screen_berth) &&
         rejects_constants(screen, margins::screen_berth);
}

}  // namespace

void add_finding(CaseResult& result, Finding finding) {
  const bool known = std::ranges::any_of(result.findings, [&](const Finding& other) {
    return other.kind == finding.kind && other.tensor == finding.tensor;
  });
  if (!known) result.findings.push_back(std::move(finding));
}

void judge_numerics(const Signature& signature, const Expectations& expectations,
                    const Tensors& outputs, CaseResult& result) {
  for (const Expectation& expectation : expectations) {
    const Tensor& output = outputs[expectation.name];
    result.measurements.push_back(measure(expectation, output));
    if (passes(result.measurements.back())) continue;
    add_finding(result, describe_numeric_failure(signature.output(expectation.name), output,
                                                 expectation, result.measurements.back()));
  }
}

bool passes_screen(const Operator& op, const Case& c, const Tensors& inputs,
                   const Tensors& essential, const Tensors& outputs, CaseResult& result) {
  const Expectations screen = op.screen ? op.screen(c, inputs) : Expectations();
  std::vector<Measurement> measurements;
  for (const Expectation& expectation : screen) {
    measurements.push_back(measure(expectation, outputs[expectation.name]));
    if (!passes_within(margins::screened, measurements.back())) return false;
  }
  if (screen.empty() || !plainly_can_fail(inputs, essential, screen.front())) return false;
  result.measurements = std::move(measurements);
  return true;
}

void judge_by_rule(const Operator& op, const Case& c, const Signature& signature,
                   const Tensors& inputs, const Tensors& outputs, CaseResult& result) {
  const auto [mismatch, expected, expectations] = op.rule(c, inputs, outputs);
  const std::string& name = mismatch ? mismatch->tensor : signature.outputs[0].name;
  result.measurements.push_back(
      {name,
       {{"wrong elements", mismatch ? static_cast<double>(mismatch->elements.size()) : 0, 0}}});
  if (mismatch)
    add_finding(result, describe(mismatch->kind, mismatch->message, signature.output(name),
                                 mismatch->elements, outputs[name], expected[name]));
  judge_numerics(signature, expectations, outputs, result);
  if (result.findings.empty() && std::ranges::all_of(inputs, [](const NamedTensor& input) {
        return !degeneracy(input.name, input.tensor).empty();
      })) {
    result.reason = degeneracy(inputs.begin()->name, inputs.begin()->tensor);
  }
}

void set_status(const Tensors& inputs, const Tensors& essential, const Expectations& expectations,
                CaseResult& result) {
  if (!result.findings.empty()) {
    result.status = Status::failed;
    result.reason.clear();
  } else if (!expectations.empty()) {  // probes are degenerate by design
    result.reason = why_it_cannot_fail(inputs, essential, expectations.front());
  }
  if (result.findings.empty() && !result.reason.empty()) result.status = Status::mistrusted;
}

}  // namespace opdiff
