#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/compare.h>
#include <opdiff/jobs/gate/facts.h>
#include <opdiff/jobs/gate/history.h>

#include <fmt/format.h>

namespace opdiff::gate {
namespace {

void decide(const SuiteRun& /*run*/, const Attempts& attempts, const CaseRecord* old,
            bool /*is_elsewhere*/, CaseOutcome& outcome) {
  const CaseRecord& now = attempts.first.record;
  if (!attempts.second) {
    outcome.set(Answer::not_run, Verdict::unjudged, "it was run only once");
  } else if (attempts.first.repeats_differ || attempts.second->repeats_differ ||
             attempts.second->record.hash() != outcome.hash) {
    outcome.set(Answer::unstable, Verdict::failed, "its output differs between two runs");
    outcome.detail = diff_of(now, attempts.second->record);
  } else if (now.outputs.empty()) {
    outcome.set(Answer::unsupported, Verdict::passed, now.note);
  } else if (old == nullptr) {
    outcome.set(Answer::added, Verdict::passed, "new");
  } else if (old->input.hash != now.input.hash) {
    outcome.set(Answer::input, Verdict::passed, "its input changed");
  } else if (outcome.hash != outcome.baseline_hash) {
    outcome.set(Answer::changed, Verdict::passed, "it differs from the old baseline");
    outcome.detail = diff_of(*old, now);
  } else {
    outcome.set(Answer::same, Verdict::passed, "the same");
  }
}

/// Only to say what changes, so a damaged one is as good as none, unless a part of it is to stay.
Baseline old_baseline(const Gate& gate, const Words& kept, GateOutcome& outcome) {
  if (!fs::exists(gate.baseline / "suites") && !fs::exists(gate.baseline / "manifest.json"))
    return {};
  try {
    return read_baseline(gate.baseline);
  } catch (const UsageError&) {
    if (!kept.empty()) throw;
    outcome.warnings.emplace_back("the old baseline is damaged, so nothing is compared with it");
    return {};
  }
}

SuiteRecord record_of(const SuiteRun& run) {
  SuiteRecord record{run.suite->name, run.facts.value_or(Facts())};
  for (const auto& [name, attempts] : run.cases) record.cases[name] = attempts.first.record;
  return record;
}

}  // namespace

Document record(const Options& options, const std::string& reason) {
  if (is_blank(reason)) throw UsageError("a baseline changes only with a reason");
  const Gate gate = read_gate(options);
  require_replaceable(gate.baseline);
  Words kept;
  for (const GateSuite& suite : gate.suites) {
    if (!options.suites.empty() && !contains(options.suites, suite.name))
      kept.push_back(suite.name);
  }
  GateOutcome outcome{.action = "record", .drifts = gate.drifts};
  Baseline old = old_baseline(gate, kept, outcome);
  for (Drift& drift : outcome.drifts)
    drift.has_lapsed = drift.replaces != old.state_of(drift.case_name);
  // With --suite, even a suite that has left the gate file stays.
  for (const SuiteRecord& suite : options.suites.empty() ? Baseline().suites : old.suites) {
    if (!contains(options.suites, suite.name)) kept.push_back(suite.name);
  }
  std::vector<SuiteRun> runs = observe(
      gate, {.suites = options.suites, .on_progress = options.on_progress},
      [](const GateSuite&, const std::string&, const Observation& seen) {
        return seen.wrong.empty();
      },
      Second::backwards);
  std::erase_if(runs, [&](const SuiteRun& run) { return contains(kept, run.suite->name); });
  std::erase_if(old.suites, [&](const SuiteRecord& suite) { return contains(kept, suite.name); });
  outcome.suites = compare(runs, old, decide);
  for (SuiteOutcome& suite : outcome.suites) {
    for (CaseOutcome& one : suite.cases) {
      if (one.answer == Answer::vanished) one.verdict = Verdict::passed;
    }
    if (suite.problems.empty() && std::ranges::all_of(suite.cases, [](const CaseOutcome& one) {
          return one.answer == Answer::unsupported;
        }))
      suite.problems.emplace_back("the target takes none of its cases");
  }
  if (outcome.verdict() == Verdict::passed) {
    std::vector<SuiteRecord> suites;
    std::ranges::transform(runs, std::back_inserter(suites), record_of);
    outcome.baseline_hash =
        write_baseline(gate.baseline, std::move(suites), kept, gate.secrets.hidden(reason));
    for (const SuiteRun& run : runs) {
      for (Drift& drift : outcome.drifts)
        drift.has_lapsed |= drift.case_name.starts_with(run.suite->name + '/');
      if (run.suite->kind == SuiteKind::operators ||
          has_model(run.facts.value_or(Facts()).settings))
        continue;
      outcome.warnings.push_back(
          fmt::format("no model is hashed for '{}'; if it has one, name it with model = \"FILE\"",
                      run.suite->name));
    }
  }
  log_outcome(gate, options.label, outcome);
  return document_of(outcome);
}

}  // namespace opdiff::gate
