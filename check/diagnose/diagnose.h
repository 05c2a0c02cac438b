// Names the cause of a failure. It never changes a verdict.
#pragma once

#include <opdiff/check/diagnose/evidence.h>

namespace opdiff {

/// Names the cause of wrong values as well as the evidence allows, and draws it.
void diagnose(const Operator& op, const std::vector<Evidence>& evidence, Section& section);

// The steps after the probes, in the order in which they are tried.

/// A neighbouring convention under which the kernel passes.
std::optional<Diagnosis> by_convention(const Inquiry& inquiry);
/// One factor on all results, or a final rounding toward zero.
std::optional<Diagnosis> by_correction(const Inquiry& inquiry);
/// The bits that the kernel keeps, and the tightest path that it passes.
std::optional<Diagnosis> by_arithmetic(const Inquiry& inquiry);
/// Where the wrong elements lie, and whose values they hold.
std::optional<Diagnosis> by_pattern(const Inquiry& inquiry);

/// Whether only the cases with a partial tile on some axis fail.
std::optional<Diagnosis> by_raggedness(const Definition& definition,
                                       const std::vector<CaseResult>& results);

/// `cause` is the case that the finding came from.
Illustration illustrate(const Operator& op, const std::vector<Evidence>& evidence,
                        std::string_view cause);

}  // namespace opdiff
