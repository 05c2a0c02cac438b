#include <opdiff/check/history.h>

#include <opdiff/check/judge.h>

namespace opdiff {

std::vector<Case> plain_cases(const SectionPlan& plan, Index count, double most_bytes) {
  const std::string_view family = name_of(plan.op->fixtures.families[0]);
  std::vector<const Case*> candidates;
  for (const Case& c : plan.cases) {
    if (c.inputs == family && c.far.empty() &&
        plan.op->definition.signature(c).memory_needed() <= most_bytes)
      candidates.push_back(&c);
  }
  std::vector<Case> chosen;
  for (const Index i : evenly_spaced(std::ssize(candidates), count))
    chosen.push_back(*candidates[i]);
  return chosen;
}

std::vector<Case> canary_cases(const SectionPlan& plan) {
  return plan.canaries.empty() ? plain_cases(plan, 4, 0x1p20) : plan.canaries;
}

Canaries::Canaries(const SectionPlan& plan) : plan_(plan) {
  for (const Case& c : canary_cases(plan)) {
    CaseResult result = judge_case(*plan.op, plan.kernel, c);
    if (result.status == Status::failed) {
      first_failure_ = std::move(result);
      break;
    }
    if (result.status == Status::passed) passed_.emplace_back(c, std::move(result));
  }
}

std::vector<CaseResult> Canaries::changed() const {
  std::vector<CaseResult> results;
  for (const auto& [c, before] : passed_) {
    CaseResult now = judge_case(*plan_.op, plan_.kernel, c);
    if (now.status == Status::failed) {
      now.findings.resize(1);
      now.findings[0].kind = Kind::nondeterminism;
      now.findings[0].message.insert(
          0, "depends on earlier calls: a case that passed before the others fails after them: ");
    } else if (now.status == Status::passed && now.output_hash != before.output_hash) {
      now.status = Status::failed;
      now.findings = {{Kind::nondeterminism,
                       "depends on earlier calls: it is declared deterministic, yet a case gives "
                       "other bits after the others than before them"}};
    } else {
      continue;
    }
    results.push_back(std::move(now));
  }
  return results;
}

}  // namespace opdiff
