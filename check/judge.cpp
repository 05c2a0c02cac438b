#include <opdiff/check/judge.h>

#include <opdiff/check/describe.h>
#include <opdiff/check/locate.h>
#include <opdiff/check/non_finite.h>
#include <opdiff/check/outputs.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/core/hash.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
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

/// Whether the finding's worst elements are all what `earlier` holds there, and not one constant.
bool is_stale(const Finding& finding, const Tensor& earlier) {
  const auto repeats = [&](const WrongElement& element) {
    return value_at(earlier, element.index) == element.observed;
  };
  const auto differs = [&](const WrongElement& element) {
    return element.observed != finding.worst[0].observed;
  };
  return finding.worst.size() > 2 && std::ranges::all_of(finding.worst, repeats) &&
         std::ranges::any_of(finding.worst, differs);
}

}  // namespace

std::optional<Finding> attempt(const std::function<void()>& calls) {
  const FloatMode mode(FloatMode::callers);
  try {
    calls();
    return {};
  } catch (const RunStopped& stop) {
    std::rethrow_exception(stop.cause);
  } catch (const KernelFault& fault) {
    return fault.finding;
  } catch (const std::exception& error) {
    return Finding{Kind::crash, fmt::format("throws: {}", error.what())};
  } catch (...) {
    return Finding{Kind::crash, "throws something other than a std::exception"};
  }
}

Trial::Trial(const Operator& op, const Kernel& kernel, Case c, int repeats, WarmUp warm_up)
    : op_(op),
      kernel_(kernel),
      case_(std::move(c)),
      signature_(kernel.statement.layout.arrange(op.definition.signature(case_), case_)),
      outcome_(unclaimed_option(op.definition, kernel, case_)) {
  if (std::holds_alternative<Unsupported>(outcome_)) return;
  const Stopwatch stopwatch;
  inputs_ = op.fixtures.inputs_of(case_);
  if (const Probe* probe = op.fixtures.probe_of(case_);
      !op.rule && probe != nullptr && !probe->accepts)
    reference_ = op.reference(case_, inputs_);
  if (!op.rule && op.fixtures.probe_of(case_) == nullptr)
    expectations_ = op.expectations(case_, inputs_);
  for (int repeat = 0; repeat < repeats; ++repeat) calls_.emplace_back(signature_, inputs_, repeat);
  if (warm_up == WarmUp::first) {
    const Case other{
        case_.op, case_.path,    case_.settings, std::string(name_of(op.fixtures.families[0])),
        0,        case_.seed ^ 1};
    warm_up_ = std::make_unique<Trial>(op, kernel, other, 1);
  }
  seconds_ += stopwatch.seconds();
}

void Trial::call_kernel() {
  const Stopwatch stopwatch;
  if (warm_up_) {
    warm_up_->call_kernel();
    crash_ = warm_up_->crash_;
  }
  for (const GuardedCall& call : calls_) {
    if (crash_ || std::holds_alternative<Unsupported>(outcome_)) break;
    crash_ = attempt([&] {
      // Such a kernel is one of opdiff's own, and runs on threads that have no caller.
      const FloatMode mode(kernel_.reentrant ? FloatMode::own : FloatMode::callers);
      outcome_ = kernel_.run(case_, call.inputs(), call.outputs());
    });
  }
  seconds_ += stopwatch.seconds();
}

const Tensors* Trial::outputs() const {
  const bool computed = !crash_ && std::holds_alternative<Computed>(outcome_);
  return computed ? &calls_.front().outputs() : nullptr;
}

void Trial::judge_probe(const Probe& probe, const Tensors& outputs, CaseResult& result) const {
  if (probe.accepts && probe.accepts(case_, inputs_, outputs)) return;
  const Tensors reference = probe.accepts ? op_.reference(case_, inputs_) : reference_;
  for (const TensorSpec& spec : signature_.outputs) {
    const std::vector<double> values = read_values(outputs[spec.name]);
    const auto* expected = reference[spec.name].as<const double>();
    std::vector<Index> wrong;
    for (Index i = 0; i < std::ssize(values); ++i) {
      if (!std::isfinite(values[i]) && std::isfinite(expected[i])) wrong.push_back(i);
    }
    if (wrong.empty()) continue;
    add_finding(result, describe_non_finite(spec, wrong, outputs[spec.name], reference[spec.name]));
    return;
  }
  if (const auto mismatch = probe.decode({case_, inputs_, reference, outputs})) {
    add_finding(result, describe(mismatch->kind, mismatch->message,
                                 signature_.output(mismatch->tensor), mismatch->elements,
                                 outputs[mismatch->tensor], reference[mismatch->tensor]));
  }
}

void Trial::judge_outputs(const Tensors& outputs, CaseResult& result) const {
  if (op_.rule) {
    judge_by_rule(op_, case_, signature_, inputs_, outputs, result);
  } else if (const Probe* probe = op_.fixtures.probe_of(case_)) {
    judge_probe(*probe, outputs, result);
  }
  judge_numerics(signature_, expectations_, outputs, result);
}

void Trial::heed_warm_up(CaseResult& result) const {
  const Tensors& earlier = warm_up_->calls_.back().outputs();
  for (Finding& finding : result.findings) {
    const Tensor* output = earlier.find(finding.tensor);
    if (output == nullptr || is_integer(output->dtype) || !is_stale(finding, *output)) continue;
    finding.kind = Kind::unwritten;
    finding.message =
        fmt::format("part of {} still holds the results of the call before", finding.tensor);
  }
  if (!result.findings.empty()) return;
  for (Finding& finding : warm_up_->judge().findings) {
    finding.message += fmt::format(", {} (inputs={} seed={})", in_the_warm_up,
                                   warm_up_->case_.inputs, warm_up_->case_.seed);
    add_finding(result, std::move(finding));
  }
}

const GuardedCall* Trial::judge_calls(CaseResult& result) const {
  if (crash_) add_finding(result, *crash_);
  for (const GuardedCall& call : calls_) {
    for (Finding& finding : call.trespasses(signature_, inputs_))
      add_finding(result, std::move(finding));
  }

  for (std::size_t i = 0; i < calls_.size() && op_.definition.blank; ++i)
    op_.definition.blank(case_, inputs_, calls_[i].outputs());
  bool written = !crash_;
  for (const TensorSpec& spec : signature_.outputs) {
    // An element is unwritten if it kept each repeat's own poison. Any one integer may be right.
    if (calls_.size() == 1 && is_integer(spec.dtype)) continue;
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

  const GuardedCall* wrong = nullptr;
  bool any_passed = false;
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
    if (i > 0 && !differs) continue;
    CaseResult own;
    judge_outputs(calls_[i].outputs(), own);
    any_passed |= own.findings.empty();
    if (wrong == nullptr && !own.findings.empty()) wrong = &calls_[i];
    for (Finding& finding : own.findings) add_finding(result, std::move(finding));
    std::ranges::move(own.measurements, std::back_inserter(result.measurements));
    result.reason = own.reason;
  }
  result.some_repeat_passed = any_passed && wrong != nullptr;
  return wrong;
}

CaseResult Trial::judge(std::optional<Evidence>* evidence) const {
  const Stopwatch stopwatch;
  CaseResult result{to_text(case_), case_.inputs};
  if (const auto* declined = std::get_if<Unsupported>(&outcome_)) {
    result.status = Status::unsupported;
    result.reason = declined->reason;
    return result;
  }
  result.details = std::get<Computed>(outcome_).details;
  for (const auto* side : {&signature_.inputs, &signature_.outputs}) {
    for (const TensorSpec& spec : *side) {
      if (spec.own_strides.empty()) continue;
      const Tensor view = Tensor{nullptr, spec.dtype, spec.shape, spec.own_strides}.permute(
          kernel_.statement.layout.order_of(spec));
      result.details.push_back({"strides of " + spec.name, fmt::format("{}", view.strides)});
    }
  }
  result.input_hash = hash_tensors(inputs_);
  if (const GuardedCall* wrong = judge_calls(result);
      wrong != nullptr && evidence != nullptr && case_.far.empty()) {
    Evidence& kept = evidence->emplace(
        Evidence{case_, inputs_, {}, !op_.rule && op_.fixtures.probe_of(case_) != nullptr});
    for (const auto& [name, tensor] : wrong->outputs()) kept.outputs.assign(name, copy_of(tensor));
  }
  if (warm_up_) heed_warm_up(result);
  for (Finding& finding : result.findings) {
    if (case_.far.empty()) break;
    finding.kind = Kind::offset;
    finding.message = fmt::format("goes wrong where offsets into {} pass 2^31 elements: {}",
                                  case_.far, finding.message);
  }
  result.is_far = !case_.far.empty();
  if (kernel_.deterministic) result.output_hash = hash_tensors(calls_.front().outputs());
  // A few scales or indices may well be alike.
  Tensors essential;
  for (const TensorSpec& spec : signature_.inputs) {
    if (!spec.is_auxiliary) essential.assign(spec.name, inputs_[spec.name]);
  }
  set_status(inputs_, essential, expectations_, result);
  if (op_.fixtures.probe_of(case_) == nullptr)
    mistrust_non_finite(calls_.front().outputs(), result);
  result.seconds = seconds_ + stopwatch.seconds();
  return result;
}

CaseResult judge_case(const Operator& op, const Kernel& kernel, const Case& c, int repeats,
                      WarmUp warm_up) {
  const FloatMode mode;
  Trial trial(op, kernel, c, repeats, warm_up);
  trial.call_kernel();
  return trial.judge();
}

}  // namespace opdiff
