#include <opdiff/check/diagnose/causes.h>

#include <opdiff/core/lists.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

namespace opdiff {
namespace {

bool has_guard_finding(const CaseResult& result) {
  return std::ranges::any_of(result.findings, is_of_a_guard, &Finding::kind);
}

/// What a probe makes of a few cases among many that it fails is chance. Its catch-all, `layout`,
/// says nothing of a fault that most cases are spared.
class Votes {
 public:
  explicit Votes(const std::vector<CaseResult>& results) {
    for (const CaseResult& result : results) {
      Tally& tally = tallies_[result.inputs];
      ++tally.cases;
      tally.failures += static_cast<Index>(!result.findings.empty() && !has_guard_finding(result));
      for (const Finding& finding : result.findings) ++tally.kinds[finding.kind];
    }
  }

  [[nodiscard]] Kind trusted_kind(const Finding& finding, const CaseResult& result) const {
    const Kind kind = finding.kind;
    if (is_of_a_guard(kind) || kind == Kind::non_finite || kind == Kind::nondeterminism ||
        result.is_far || finding.worst.empty())
      return kind;
    const Tally& tally = tallies_.at(result.inputs);
    const bool is_rare = 5 * tally.kinds.at(kind) < tally.failures;
    const bool is_a_guess =
        kind == Kind::layout && result.measurements.empty() && 10 * tally.failures < tally.cases;
    return is_rare || is_a_guess ? Kind::unexplained : kind;
  }

 private:
  struct Tally {
    Index cases = 0;
    Index failures = 0;
    std::map<Kind, Index> kinds;
  };
  std::map<std::string, Tally> tallies_;
};

struct Candidate {
  const Finding* finding;
  const CaseResult* result;
  Kind kind;
};

/// Lower is a better account of the fault. A broken guard explains wrong values; then come the
/// probes in their order, a named kind before the catch-all `layout`. Where nothing is named, the
/// numeric statistics say more than a probe that could not be read. Far offsets are blamed last.
auto rank_of(const Candidate& one, const std::vector<std::string_view>& inputs) {
  constexpr std::array guards = {Kind::crash, Kind::out_of_bounds, Kind::input_modified,
                                 Kind::unwritten};
  constexpr std::array symptoms = {Kind::non_finite, Kind::nondeterminism, Kind::unexplained};
  const auto place = [](const auto& list, const auto& value) {
    return std::ranges::find(list, value) - list.begin();
  };
  const Index symptom = (place(symptoms, one.kind) + 1) % (std::ssize(symptoms) + 1);
  const bool unread_probe = one.kind == Kind::unexplained && one.result->measurements.empty();
  return std::tuple(one.result->is_far, place(guards, one.kind), symptom,
                    one.kind != one.finding->kind, unread_probe, place(inputs, one.result->inputs),
                    one.kind == Kind::layout, one.finding->worst.size() < 5, one.result,
                    one.finding);
}

}  // namespace

bool is_of_a_guard(Kind kind) {
  return kind == Kind::crash || kind == Kind::out_of_bounds || kind == Kind::input_modified ||
         kind == Kind::unwritten;
}

bool is_vague(Kind kind) {
  return kind == Kind::unexplained || kind == Kind::non_finite || kind == Kind::layout;
}

// One fault breaks many checks. Each guard's finding stays, and the best account of wrong values,
// unless those only show where a guard was broken too.
std::vector<Cause> causes_of(const std::vector<CaseResult>& results, const Fixtures& fixtures) {
  const Votes votes(results);
  std::vector<Candidate> all;
  for (const CaseResult& result : results) {
    for (const Finding& finding : result.findings) {
      if (is_of_a_guard(finding.kind) || !has_guard_finding(result))
        all.push_back({&finding, &result, votes.trusted_kind(finding, result)});
    }
  }
  std::ranges::sort(all, {}, [inputs = fixtures.input_names()](const Candidate& one) {
    return rank_of(one, inputs);
  });
  const auto group_of = [](Kind kind) { return is_of_a_guard(kind) ? kind : Kind::unexplained; };
  std::vector<Cause> causes;
  for (const auto& [finding, result, kind] : all) {
    if (contains(causes, group_of(kind),
                 [&](const Cause& cause) { return group_of(cause.finding.kind); }))
      continue;
    const Index cases = std::ranges::count_if(results, [&](const CaseResult& other) {
      return is_of_a_guard(kind) ? contains(other.findings, kind, &Finding::kind)
                                 : !other.findings.empty() && !has_guard_finding(other);
    });
    causes.push_back({*finding, result->text, cases, result->details});
    causes.back().finding.kind = kind;
  }
  // A stray write now and then lands in the result.
  if (causes.size() == 2 && causes[0].finding.kind == Kind::out_of_bounds &&
      !is_of_a_guard(causes[1].finding.kind) && 8 * causes[1].cases < causes[0].cases)
    causes.pop_back();
  // Results that go to the wrong place leave the right one unwritten.
  if (causes.size() == 2 && causes[0].finding.kind == Kind::unwritten &&
      !is_vague(causes[1].finding.kind) && 2 * causes[1].cases >= causes[0].cases) {
    causes[1].cases += causes[0].cases;
    causes.erase(causes.begin());
  }
  return causes;
}

}  // namespace opdiff
