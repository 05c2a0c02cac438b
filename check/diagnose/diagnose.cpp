#include <opdiff/check/diagnose/diagnose.h>

#include <opdiff/check/diagnose/causes.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <algorithm>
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

std::optional<Diagnosis> best_account(const Operator& op, const std::vector<Evidence>& evidence,
                                      const Section& section, const Finding& finding) {
  if (auto found = by_repeats(section, finding)) return found;
  const Inquiry inquiry(op, evidence, section.results);
  if (inquiry.witnesses.empty()) return {};
  if (auto found = by_convention(inquiry)) {
    // A probe says it more exactly.
    if (found->kind == finding.kind && !is_vague(finding.kind)) found->message = finding.message;
    return found;
  }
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
