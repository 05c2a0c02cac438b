#include <opdiff/identity/identity.h>
#include <opdiff/jobs/regression/standing.h>

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace opdiff::regression {
namespace {

std::vector<std::string> targets_of(const std::vector<Series>& all) {
  std::vector<std::string> targets;
  targets.reserve(all.size());
  for (const Series& series : all) targets.push_back(series.target);
  return targets;
}

bool are_alike(const std::vector<std::string>& names) {
  return std::ranges::adjacent_find(names, std::not_equal_to()) == names.end();
}

}  // namespace

Baseline::Baseline(Results stored, const Settings& machine, const std::vector<std::string>& targets,
                   const Rules& rules)
    : series_(std::move(stored.series)),
      ignores_targets_(are_alike(targets) && are_alike(targets_of(series_))),
      rules_(rules.shared_by(targets.size())) {
  const std::vector<Change> changes = changes_between(stored.machine, machine);
  if (!changes.empty()) other_machine_ = changes[0].text();
  for (std::size_t i = 0; i < series_.size(); ++i) places_[key_of(series_[i])] = i;
}

std::string Baseline::key_of(const Series& series) const {
  return ignores_targets_ ? series.name : series.title();
}

Standing Baseline::standing_of(const Series& now) const {
  const auto place = places_.find(key_of(now));
  if (place == places_.end()) return {.now = now, .gap = "the baseline does not have it"};
  const Series& before = series_[place->second];
  Standing standing{now, before};
  if (before.state != Series::State::timed)
    standing.gap = "the baseline has no time for it: " + before.message;
  if (now.state != Series::State::timed || !standing.gap.empty()) return standing;

  std::vector<Movement> gauges;
  for (const auto& [name, seconds] : now.gauges) {
    if (before.gauges.contains(name)) gauges.push_back({name, seconds / before.gauges.at(name)});
  }
  Rules rules = rules_;
  // No gauge sees a GPU's clock.
  if (!now.device.empty() && now.device != "cpu") rules.drift = rules.drift.value_or(widest_drift);
  Comparison comparison = compare_moments(before.summary(), now.summary(), gauges, rules);
  const std::string difference = before.device == now.device
                                     ? other_machine_
                                     : Change{"device", before.device, now.device}.text();
  if (!difference.empty() && !rules_.trusts_other_machines) {
    comparison = {Speed::ambiguous,
                  {comparison.ratio.value},
                  fmt::format("the baseline is from another machine ({})", difference)};
  }
  standing.comparison = comparison;
  return standing;
}

std::vector<Standing> Baseline::vanished(const std::vector<Standing>& standings) const {
  std::set<std::string> seen;
  for (const Standing& standing : standings) seen.insert(key_of(standing.now));
  std::vector<Standing> rest;
  for (const Series& series : series_) {
    if (seen.contains(key_of(series))) continue;
    rest.push_back(
        {{series.target, series.name, Series::State::skipped, "only the baseline has it"}, series});
  }
  return rest;
}

std::vector<Standing> compare_results(const Results& before, const Results& now,
                                      const Rules& rules) {
  const Baseline baseline(before, now.machine, targets_of(now.series), rules);
  std::vector<Standing> standings;
  standings.reserve(now.series.size());
  for (const Series& series : now.series) standings.push_back(baseline.standing_of(series));
  std::ranges::move(baseline.vanished(standings), std::back_inserter(standings));
  return standings;
}

}  // namespace opdiff::regression
