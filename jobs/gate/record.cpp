#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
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

/// Blank, or one short pattern over and over, as a tensor of zeros or of NaN is.
bool is_vacant(const Content& output) {
  constexpr std::size_t period = 8;
  constexpr Index largest_tried = 1 << 26;
  if (output.name.ends_with("finish_reason")) return true;
  if (!output.bytes)
    return output.size <= largest_tried && output.hash == sha256(std::string(output.size, '\0'));
  const std::string_view bytes = *output.bytes;
  const std::string_view text = bytes.substr(0, bytes.find_last_not_of('\n') + 1);
  return is_blank(bytes) || bytes.find_first_not_of('\0') == std::string_view::npos ||
         (text.size() >= 4 * period && text.starts_with(text.substr(period)));
}

/// Why a baseline of this run would go on passing a broken engine, if so.
std::string vacancy_of(const SuiteRun& run) {
  const auto all = [&](const auto& holds) {
    return std::ranges::all_of(run.cases,
                               [&](const auto& each) { return holds(each.second.first.record); });
  };
  if (all([](const CaseRecord& record) { return record.outputs.empty(); }))
    return "the target takes none of its cases";
  if (run.suite->kind == SuiteKind::operators) {
    const bool is_vain = all([](const CaseRecord& record) {
      return record.outputs.empty() || record.note.starts_with(name_of(Status::mistrusted));
    });
    return is_vain ? "none of its cases could have failed; opdiff run says why" : "";
  }
  if (!all([](const CaseRecord& record) { return std::ranges::all_of(record.outputs, is_vacant); }))
    return "";
  return "every output is empty, or one value over and over; standard error is no output, and a "
         "file is one only if files names it";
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
    const auto run =
        std::ranges::find(runs, suite.name, [](const SuiteRun& each) { return each.suite->name; });
    const bool has_passed =
        suite.problems.empty() && std::ranges::all_of(suite.cases, [](const CaseOutcome& one) {
          return one.verdict == Verdict::passed;
        });
    if (!has_passed || run == runs.end()) continue;
    if (std::string vacancy = vacancy_of(*run); !vacancy.empty())
      suite.problems.push_back(std::move(vacancy));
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
