#include <opdiff/core/report.h>

#include <opdiff/core/lists.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace opdiff {

double Statistic::share() const {
  if (value == 0) return 0;
  const double share = std::abs(value) / limit;
  return std::isnan(share) ? std::numeric_limits<double>::infinity() : share;
}

Index Section::count(Status status) const {
  return std::ranges::count(results, status, &CaseResult::status);
}

double Section::closest_share() const {
  double closest = 0;
  for (const CaseResult& result : results) {
    if (result.status != Status::passed) continue;
    for (const Measurement& measurement : result.measurements) {
      for (const Statistic& statistic : measurement.statistics) {
        closest = std::max(closest, statistic.share());
      }
    }
  }
  return closest;
}

Verdict Report::verdict() const {
  const auto any = [&](Verdict verdict) {
    return std::ranges::find(sections, verdict, &Section::verdict) != sections.end();
  };
  if (any(Verdict::failed)) return Verdict::failed;
  const bool complete = !sections.empty() && !any(Verdict::unjudged);
  return complete ? Verdict::passed : Verdict::unjudged;
}

Index Report::count(Status status) const {
  Index total = 0;
  for (const Section& section : sections) total += section.count(status);
  return total;
}

std::vector<Kind> Report::kinds() const {
  std::vector<Kind> kinds;
  for (const Section& section : sections) {
    for (const Cause& each : section.causes) {
      if (!contains(kinds, each.finding.kind)) kinds.push_back(each.finding.kind);
    }
  }
  return kinds;
}

std::string Report::cause() const {
  const Verdict overall = verdict();
  if (overall == Verdict::passed) return "";
  for (const Section& section : sections) {
    if (section.verdict != overall) continue;
    if (!section.causes.empty()) return section.causes[0].finding.message;
    if (!section.not_covered.empty()) return "could not judge: " + section.not_covered[0];
  }
  return "could not judge: no case was judged";
}

std::string_view name_of(Status status) {
  constexpr std::array names = {"passed", "failed", "unsupported", "mistrusted"};
  return names.at(static_cast<std::size_t>(status));
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array names = {"passed", "failed", "unjudged"};
  return names.at(static_cast<std::size_t>(verdict));
}

}  // namespace opdiff
