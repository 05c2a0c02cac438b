#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/check/diagnose/causes.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace opdiff {
namespace {

/// Repeats differ in their poison, and in nothing else.
std::optional<Diagnosis> by_repeats(const Section& section, const Finding& finding) {
  Index failed = 0;
  Index unsteady = 0;
  Index poisoned = 0;
  for (const CaseResult& result : section.results) {
    if (result.status != Status::failed) continue;
    const bool has_nan = contains(result.findings, Kind::non_finite, &Finding::kind);
    ++failed;
    poisoned += static_cast<Index>(has_nan && result.repeats_differ);
    unsteady += static_cast<Index>(!has_nan && result.some_repeat_passed);
  }
  if (2 * poisoned > failed) {
    return Diagnosis{Kind::non_finite, finding.message +
                                           ". It changes with the poison: the kernel reads outside "
                                           "its inputs, or reads a result before writing it"};
  }
  if (2 * unsteady <= failed) return {};
  return Diagnosis{
      Kind::nondeterminism,
      fmt::format("the same call is right once and wrong another time, as in a race, in {}",
                  counted(unsteady, "case"))};
}

/// A probe reads something into any output. One that has nothing of the result in it has no name.
std::optional<Diagnosis> as_garbage(const Inquiry& inquiry, const Section& section) {
  const Errors& largest = inquiry.errors.back();
  if (largest.observed.size() < 64 ||
      10 * section.count(Status::passed) > section.count(Status::failed))
    return {};
  if (std::isfinite(largest.observed[0]) &&
      std::ranges::count(largest.observed, largest.observed[0]) == std::ssize(largest.observed)) {
    return Diagnosis{Kind::unexplained, fmt::format("every element of {} is {:.6g}",
                                                    largest.spec.name, largest.observed[0])};
  }
  const auto is_unrelated = [](const Errors& errors) {
    Errors reversed = errors;
    std::swap(reversed.observed, reversed.expected);
    const Index size = std::ssize(errors.observed);
    return errors.gain(0, size) * reversed.gain(0, size) < 0.01 + (8 / static_cast<double>(size));
  };
  if (inquiry.errors.size() < 4 ||
      4 * std::ranges::count_if(inquiry.errors, is_unrelated) < 3 * std::ssize(inquiry.errors) ||
      by_pattern(inquiry))
    return {};
  return Diagnosis{Kind::unexplained, largest.spec.name + " bears no relation to the right result"};
}

/// Each step judges the evidence again, so a large one is cut down to some rows that are wrong.
Evidence trimmed(const Operator& op, const Evidence& whole) {
  constexpr Index window = 64;
  const std::string_view name = op.definition.batch_size(whole.c.settings);
  const Signature signature = op.definition.signature(whole.c);
  if (whole.is_probe || name.empty() || signature.memory_needed() < 0x1p24) return whole;
  const Errors errors(op, whole);
  const auto axis_in = [&](const TensorSpec& spec) -> std::size_t {
    return std::ranges::find(spec.sizes, name) - spec.sizes.begin();
  };
  const Shape worst =
      unflatten(std::ranges::max_element(errors.ratios) - errors.ratios.begin(), errors.spec.shape);
  const Index first = worst.at(axis_in(errors.spec)) / window * window;
  const Index count = std::min(window, errors.spec.shape[axis_in(errors.spec)] - first);
  Evidence part = whole;
  assign(part.c.settings, name, std::to_string(count));
  for (const auto& [specs, tensors] :
       {std::pair(&signature.inputs, &part.inputs), {&signature.outputs, &part.outputs}}) {
    for (const TensorSpec& spec : *specs) {
      if (axis_in(spec) < spec.sizes.size())
        tensors->assign(spec.name, (*tensors)[spec.name].slice(axis_in(spec), first, count));
    }
  }
  return judge_again(op, part).status == Status::failed ? part : whole;
}

std::optional<Diagnosis> best_account(const Operator& op, const std::vector<Evidence>& evidence,
                                      const Section& section, const Finding& finding) {
  if (auto found = by_repeats(section, finding)) return found;
  std::vector<Evidence> affordable;
  for (const Evidence& one : evidence) {
    if (Evidence part = trimmed(op, one); op.definition.signature(part.c).memory_needed() < 0x1p29)
      affordable.push_back(std::move(part));
  }
  const Inquiry inquiry(op, affordable, section.results);
  if (inquiry.witnesses.empty()) return {};
  if (auto found = by_convention(inquiry)) {
    // A probe says it more exactly.
    if (found->kind == finding.kind && !is_vague(finding.kind)) found->message = finding.message;
    return found;
  }
  if (auto found = as_garbage(inquiry, section)) return found;
  // A probe's few factors can be mistaken for one another, and a constant one for any of them.
  if (auto found = finding.kind == Kind::scale ? by_correction(inquiry) : std::nullopt)
    return found;
  // An exact check that fails can still be one of precision, if a looser path passes it.
  if (!is_vague(finding.kind)) return op.rule ? by_arithmetic(inquiry) : std::nullopt;
  if (auto found = by_correction(inquiry)) return found;
  // Precision is not lost in partial tiles alone, unless they take a route of their own.
  const std::optional<Diagnosis> ragged = op.rule || finding.kind == Kind::non_finite
                                              ? std::nullopt
                                              : by_raggedness(op.definition, section.results);
  if (auto found = ragged ? std::nullopt : by_arithmetic(inquiry)) return found;
  const std::optional<Diagnosis> found = by_pattern(inquiry);
  return found ? found : ragged;
}

}  // namespace

void diagnose(const Operator& op, const std::vector<Evidence>& evidence, Section& section) {
  const auto cause = std::ranges::find_if_not(
      section.causes, [](const Cause& each) { return is_of_a_guard(each.finding.kind); });
  if (cause == section.causes.end()) return;
  cause->illustration = illustrate(op, evidence, cause->case_text);
  const CaseResult& result =
      *std::ranges::find(section.results, cause->case_text, &CaseResult::text);
  if (cause->finding.kind == Kind::nondeterminism || result.is_far) return;
  if (std::optional<Diagnosis> found = best_account(op, evidence, section, cause->finding)) {
    // Of a numeric failure, how far it is past its limits is still worth knowing.
    const bool is_measured =
        (cause->finding.kind == Kind::unexplained || found->kind == Kind::precision) &&
        !result.measurements.empty() && found->kind != Kind::non_finite;
    cause->finding.message = is_measured
                                 ? fmt::format("{} ({})", found->message, cause->finding.message)
                                 : found->message;
    cause->finding.kind = found->kind;
    cause->advice = std::move(found->advice);
  }
}

}  // namespace opdiff
