#include <opdiff/jobs/gate/compare.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/gate/diff.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

namespace opdiff::gate {
namespace {

/// Which libraries get loaded depends on the cases that ran, and the rest on the CI job.
bool explains_other_bits(const Change& change) {
  if (change.name.starts_with("library.")) return change.before && change.after;
  return !change.name.ends_with("CACHE_DIR") && !change.name.ends_with("VISIBLE_DEVICES");
}

/// Says whether the environment changed in a way that could change outputs.
bool compare_facts(const SuiteRun& run, const Facts& old, SuiteOutcome& outcome) {
  const auto changes = [&](Settings Facts::* group, Words& texts) {
    std::vector<Change> found = changes_between(old.*group, (*run.facts).*group);
    // An engine that did not start could not tell them.
    if (!run.has_all_facts) std::erase_if(found, [](const Change& one) { return !one.after; });
    for (const Change& change : found) texts.push_back(change.text());
    return found;
  };
  changes(&Facts::settings, outcome.settings);
  changes(&Facts::build, outcome.build_changes);
  return std::ranges::any_of(changes(&Facts::environment, outcome.environment),
                             explains_other_bits);
}

/// Gives false if there is nothing left to decide.
bool describe(const Attempts& attempts, CaseOutcome& outcome) {
  if (!attempts.has_run) {
    outcome.message = "not run";
    return false;
  }
  const Observation& first = attempts.first;
  outcome.seconds = first.seconds;
  if (first.error.empty()) outcome.hash = first.record.hash();
  if (first.error.empty() && first.record.input.size + first.length > 0)
    outcome.unit = first.counts_tokens ? "token" : "byte";
  outcome.length = first.length;
  for (const Observation* seen : {&first, attempts.second ? &*attempts.second : &first}) {
    if (seen->error.empty() && seen->wrong.empty()) continue;
    const std::string& error = seen->error;
    const std::size_t end = std::min(error.find('\n'), error.size());
    outcome.answer = error.empty() ? Answer::wrong : Answer::error;
    outcome.verdict = Verdict::failed;
    outcome.message = error.empty() ? "the result is wrong" : error.substr(0, end);
    outcome.detail = error.empty() ? seen->wrong : error.substr(std::min(end + 1, error.size()));
    if (error.empty() && !outcome.baseline_hash.empty() && outcome.hash != outcome.baseline_hash)
      outcome.message = "the bits changed, and the result is wrong";
    return false;
  }
  return true;
}

CaseOutcome vanished(const std::string& name, const CaseRecord& old) {
  return {.name = name,
          .answer = Answer::vanished,
          .verdict = Verdict::failed,
          .message = "it is in the baseline, but has vanished from the gate",
          .baseline_hash = old.hash()};
}

SuiteOutcome compare_suite(const SuiteRun& run, const SuiteRecord& old, bool is_new,
                           const Decide& decide) {
  SuiteOutcome outcome{.name = run.suite->name,
                       .kind = std::string(name_of(run.suite->kind)),
                       .problems = run.problems,
                       .other_shards = run.other_shards};
  bool is_elsewhere = false;
  if (run.facts) {
    std::string build;
    for (const auto& [name, value] : run.facts->build) build += name + value;
    outcome.build = sha256(build).substr(0, 12);
    is_elsewhere = !is_new && compare_facts(run, old.facts, outcome) && outcome.settings.empty();
  }
  if (!run.names) {
    outcome.not_chosen = run.problems.empty() ? std::ssize(old.cases) : 0;
    if (is_new && run.problems.empty())
      outcome.cases.push_back(
          {"", Answer::added, Verdict::failed, "the suite is not in the baseline"});
    return outcome;
  }
  for (const std::string& name : *run.names) {
    const auto known = old.cases.find(name);
    const CaseRecord* before = known != old.cases.end() ? &known->second : nullptr;
    const auto chosen = run.cases.find(name);
    // Whatever was chosen, the gate and its baseline have to list the same cases.
    if (chosen == run.cases.end() && before != nullptr) continue;
    CaseOutcome& one = outcome.cases.emplace_back(CaseOutcome{name});
    if (before != nullptr) one.baseline_hash = before->hash();
    if (chosen != run.cases.end() && !describe(chosen->second, one)) continue;
    if (before == nullptr) one.set(Answer::added, Verdict::failed, "it is not in the baseline");
    if (chosen != run.cases.end()) decide(run, chosen->second, before, is_elsewhere, one);
  }
  outcome.not_chosen = std::ssize(*run.names) - std::ssize(run.cases) - run.other_shards;
  const std::set<std::string> names(run.names->begin(), run.names->end());
  for (const auto& [name, record] : old.cases) {
    if (!names.contains(name)) outcome.cases.push_back(vanished(name, record));
  }
  std::ranges::sort(outcome.cases, {}, &CaseOutcome::name);
  return outcome;
}

}  // namespace

std::string diff_of(const CaseRecord& before, const CaseRecord& after) {
  constexpr Index most_diffs = 3;
  constexpr Index most_names = 40;
  std::string text;
  Words same;
  Index count = 0;
  const auto add = [&](const std::string& lines) {
    if (++count <= most_names)
      text += count <= most_diffs ? lines : lines.substr(0, lines.find('\n') + 1);
  };
  for (const Content& now : after.outputs) {
    const Content* old = find_named(before.outputs, now.name);
    if (old == nullptr) add(now.name + ": it is new\n");
    if (old != nullptr && old->hash != now.hash) add(diff_of(*old, now));
    if (old != nullptr && old->hash == now.hash) same.push_back(now.name);
  }
  for (const Content& old : before.outputs) {
    if (find_named(after.outputs, old.name) == nullptr) add(old.name + ": it is gone\n");
  }
  if (count > most_names)
    text += fmt::format("and {} more\n", counted(count - most_names, "output"));
  if (!same.empty())
    text += "the same: " + shortened(fmt::to_string(fmt::join(same, ", ")), 200) + '\n';
  return text;
}

std::vector<SuiteOutcome> compare(const std::vector<SuiteRun>& runs, const Baseline& baseline,
                                  const Decide& decide) {
  std::vector<SuiteOutcome> outcomes;
  const SuiteRecord none;
  for (const SuiteRun& run : runs) {
    const SuiteRecord* old = find_named(baseline.suites, run.suite->name);
    outcomes.push_back(compare_suite(run, old != nullptr ? *old : none, old == nullptr, decide));
  }
  for (const SuiteRecord& old : baseline.suites) {
    if (find_named(outcomes, old.name) != nullptr) continue;
    const Setting* kind = find_named(old.facts.settings, "kind");
    outcomes.push_back({old.name, kind != nullptr ? kind->value : ""});
    for (const auto& [name, record] : old.cases)
      outcomes.back().cases.push_back(vanished(name, record));
  }
  return outcomes;
}

}  // namespace opdiff::gate
