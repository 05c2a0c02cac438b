#pragma once

#include <opdiff/check/section.h>

namespace opdiff {

/// Finds results that depend on earlier calls: a few cases run before all others, and again after.
class Canaries {
 public:
  /// Runs them for the first time.
  explicit Canaries(const SectionPlan& plan);

  /// Runs them again. Gives the results of those that have changed, each with a finding.
  [[nodiscard]] std::vector<CaseResult> changed() const;

  /// The result of one that failed the first time, if any. It may pass from then on.
  [[nodiscard]] const std::optional<CaseResult>& first_failure() const { return first_failure_; }

 private:
  std::optional<CaseResult> first_failure_;
  const SectionPlan& plan_;
  std::vector<std::pair<Case, CaseResult>> passed_;
};

std::vector<Case> canary_cases(const SectionPlan& plan);

/// Up to `count` small cases of the plan's first family, spread over its shapes.
std::vector<Case> plain_cases(const SectionPlan& plan, Index count, double most_bytes);

}  // namespace opdiff
