#include <opdiff/core/document.h>

namespace opdiff {

Verdict verdict_of(const std::vector<Part>& parts) {
  std::optional<Verdict> verdict;
  for (const Part& part : parts) {
    for (const Check& check : part.checks) {
      if (check.verdict == Verdict::failed) return Verdict::failed;
      if (verdict != Verdict::unjudged) verdict = check.verdict;
    }
  }
  return verdict.value_or(Verdict::unjudged);
}

}  // namespace opdiff
