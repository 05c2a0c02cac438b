#include <opdiff/check/judge.h>

#include <opdiff/check/describe.h>
#include <opdiff/check/locate.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/compare.h>

#include <fmt/format.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <iterator>

namespace opdiff {
namespace {

Outcome unclaimed_option(const Definition& definition, const Kernel& kernel, const Case& c) {
  const Sweep claims = kernel.claims(c.path);
  for (const Setting& setting : c.settings) {
    if (choose_named("setting", setting.name, definition.fields).needs_claim &&
        std::ranges::find(claims, setting.name, &Range::name) == claims.end()) {
      return Unsupported{"does not take the option " + setting.name};
    }
  }
  return {};
}

/// One finding of each kind for each tensor, however many repeats show it.
void add_finding(CaseResult& result, Finding finding) {
  const bool known = std::ranges::any_of(result.findings, [&](const Finding& other) {
    return other.kind == finding.kind && other.tensor == finding.tensor;
  });
  if (!known) result.findings.push_back(std::move(finding));
}

Tensor filled_like(const Expectation& expectation, double value) {
  return broadcast(make_tensor(expectation.dtype, {1}, {value}), expectation.reference.shape);
}

bool is_the_answer(const Expectation& expectation, const std::vector<double>& values) {
  return std::equal(values.begin(), values.end(), expectation.reference.as<const double>());
}

}  // namespace

Trial::Trial(const Operator& op, const Kernel& kernel, Case c, int repeats)
    : op_(op),
      kernel_(kernel),
      case_(std::move(c)),
      signature_(op.definition.signature(case_)),
      outcome_(unclaimed_option(op.definition, kernel, case_)) {
  if (std::holds_alternative<Unsupported>(outcome_)) return;
  const Stopwatch stopwatch;
  inputs_ = op.fixtures.inputs_of(case_);
  if (op.fixtures.probe_of(case_) != nullptr) {
    reference_ = op.reference(case_, inputs_);
  } else {
    expectations_ = op.expectations(case_, inputs_);
  }
  for (int repeat = 0; repeat < repeats; ++repeat) calls_.emplace_back(signature_, inputs_, repeat);
  seconds_ += stopwatch.seconds();
}

void Trial::call_kernel() {
  const Stopwatch stopwatch;
  // A kernel may leave another rounding mode or flush-to-zero behind.
  std::fenv_t environment;
  std::fegetenv(&environment);
  try {
    for (const GuardedCall& call : calls_) {
      if (std::holds_alternative<Unsupported>(outcome_)) break;
      outcome_ = kernel_.run(case_, call.inputs(), call.outputs());
    }
  } catch (const std::exception& error) {
    crash_ = {Kind::crash, fmt::format("throws: {}", error.what())};
  } catch (...) {
    crash_ = {Kind::crash, "throws something other than a std::exception"};
  }
  std::fesetenv(&environment);
  seconds_ += stopwatch.seconds();
}

void Trial::judge_probe(const Probe& probe, const Tensors& outputs, CaseResult& result) const {
  for (const TensorSpec& spec : signature_.outputs) {
    const std::vector<double> values = read_values(outputs[spec.name]);
    const auto* expected = reference_[spec.name].as<const double>();
    std::vector<Index> wrong;
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (!std::isfinite(values[i]) && std::isfinite(expected[i])) wrong.push_back(i);
    }
    if (wrong.empty()) continue;
    add_finding(result,
                describe_non_finite(spec, wrong, outputs[spec.name], reference_[spec.name]));
    return;
  }
  if (const auto mismatch = probe.decode({case_, inputs_, reference_, outputs})) {
    add_finding(result, describe(mismatch->kind, mismatch->message,
                                 signature_.output(mismatch->tensor), mismatch->elements,
                                 outputs[mismatch->tensor], reference_[mismatch->tensor]));
  }
}

void Trial::judge_outputs(const Tensors& outputs, CaseResult& result) const {
  if (const Probe* probe = op_.fixtures.probe_of(case_)) judge_probe(*probe, outputs, result);
  for (const Expectation& expectation : expectations_) {
    const Tensor& output = outputs[expectation.name];
    result.measurements.push_back(measure(expectation, output));
    if (passes(result.measurements.back())) continue;
    add_finding(result, describe_numeric_failure(signature_.output(expectation.name), output,
                                                 expectation, result.measurements.back()));
  }
}

// Probes are degenerate by design, and are left out.
std::string Trial::why_it_cannot_fail() const {
  if (expectations_.empty()) return "";
  for (const auto& [name, tensor] : inputs_) {
    if (std::string reason = degeneracy(name, tensor); !reason.empty()) return reason;
  }
  const Expectation& first = expectations_.front();
  if (!rejects(first, filled_like(first, 0))) return "an output of zeros would pass";

  const auto* reference = first.reference.as<const double>();
  const auto [least, most] = std::minmax_element(reference, reference + first.reference.size());
  if (*least != *most && !rejects(first, filled_like(first, (*least + *most) / 2))) {
    return "a constant output would pass";
  }
  for (const auto& [name, tensor] : inputs_) {
    if (tensor.shape != first.reference.shape || is_integer(tensor.dtype)) continue;
    // A copy of an input can be the very answer, as v is when a query sees one key.
    if (!rejects(first, tensor) && !is_the_answer(first, read_values(tensor))) {
      return fmt::format("a copy of {} would pass", name);
    }
  }
  return "";
}

CaseResult Trial::judge() const {
  const Stopwatch stopwatch;
  CaseResult result{to_text(case_), case_.inputs};
  if (const auto* declined = std::get_if<Unsupported>(&outcome_)) {
    result.status = Status::unsupported;
    result.reason = declined->reason;
    return result;
  }
  result.details = std::get<Computed>(outcome_).details;
  result.input_hash = hash_tensors(inputs_);
  if (crash_) add_finding(result, *crash_);
  for (const GuardedCall& call : calls_) {
    for (Finding& finding : call.trespasses(signature_, inputs_))
      add_finding(result, std::move(finding));
  }

  bool written = !crash_;
  for (const TensorSpec& spec : signature_.outputs) {
    // An element is unwritten if it kept each repeat's own poison.
    std::vector<Index> left = calls_.front().unwritten(spec);
    for (std::size_t i = 1; i < calls_.size() && !left.empty(); ++i) {
      std::vector<Index> both;
      std::ranges::set_intersection(left, calls_[i].unwritten(spec), std::back_inserter(both));
      left = std::move(both);
    }
    if (left.empty() || crash_) continue;
    written = false;
    add_finding(result, {Kind::unwritten,
                         fmt::format("leaves part of {} unwritten", spec.name),
                         spec.name,
                         spec.axes,
                         {},
                         locate(spec, left)});
  }

  for (std::size_t i = 0; i < calls_.size() && written; ++i) {
    bool differs = false;
    for (const TensorSpec& spec : signature_.outputs) {
      const Tensor& before = calls_.front().outputs()[spec.name];
      const Tensor& now = calls_[i].outputs()[spec.name];
      const std::vector<Index> changed =
          i == 0 ? std::vector<Index>() : differing_elements(now, before);
      differs |= !changed.empty();
      if (changed.empty() || !kernel_.deterministic) continue;
      add_finding(result, describe(Kind::nondeterminism,
                                   "is declared deterministic, yet a repeat gives other bits", spec,
                                   changed, now, before));
    }
    result.repeats_differ |= differs;
    if (i == 0 || differs) judge_outputs(calls_[i].outputs(), result);
  }

  if (!result.findings.empty()) {
    result.status = Status::failed;
  } else if (result.reason = why_it_cannot_fail(); !result.reason.empty()) {
    result.status = Status::mistrusted;
  }
  result.seconds = seconds_ + stopwatch.seconds();
  return result;
}

CaseResult judge_case(const Operator& op, const Kernel& kernel, const Case& c, int repeats) {
  Trial trial(op, kernel, c, repeats);
  trial.call_kernel();
  return trial.judge();
}

}  // namespace opdiff
