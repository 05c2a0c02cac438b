#include <opdiff/core/report.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>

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

std::string Invariance::summary() const {
  if (comparisons == 0) return "invariance was not checked: " + example;
  if (differences == 0)
    return "invariant to batch size and padding in " + counted(comparisons, "comparison");
  return "not invariant in " + std::to_string(differences) + " of " +
         counted(comparisons, "comparison") + ": " + example;
}

std::string Distance::summary() const {
  std::string text =
      fmt::format("against {}: the same bits in {} of {}", from, identical, counted(cases, "case"));
  if (largest > 0) {
    text += fmt::format(
        "; typically {:.1e} apart, and at most {:.1e} ({}). From fp64, the new is typically {:.1e} "
        "and the old {:.1e}",
        between, largest, largest_case, own_error, old_error);
  }
  if (at_fault == "unknown") return text + ". It is not known which is at fault";
  if (at_fault == "neither") return text + ". Neither is at fault";
  return text +
         (at_fault == "both" ? ". Both are at fault" : ". The " + at_fault + " kernel is at fault");
}

std::optional<bool> Report::invariant() const {
  bool is_whole = !sections.empty();
  for (const Section& section : sections) {
    if (section.invariance && section.invariance->differences > 0) return false;
    is_whole &= section.invariance && section.invariance->comparisons > 0;
  }
  return is_whole ? std::optional(true) : std::nullopt;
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
  const bool complete = (shard || !sections.empty()) && !any(Verdict::unjudged);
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
