#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/jobs/gate/compare.h>
#include <opdiff/jobs/gate/diff.h>
#include <opdiff/jobs/gate/history.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace opdiff::gate {
namespace {

const CaseRecord* find_case(const Baseline& baseline, std::string_view suite,
                            const std::string& name) {
  const SuiteRecord* record = find_named(baseline.suites, suite);
  return record != nullptr && record->cases.contains(name) ? &record->cases.at(name) : nullptr;
}

class Checker {
 public:
  Checker(const Gate& gate, const Options& options, const Baseline& baseline)
      : gate_(gate), options_(options), baseline_(baseline) {}

  [[nodiscard]] bool needs_confirming(const GateSuite& suite, const std::string& name,
                                      const Observation& seen) const {
    const CaseRecord* old = find_case(baseline_, suite.name, name);
    return suite.kind != SuiteKind::operators && old != nullptr &&
           old->input.hash == seen.record.input.hash && !matches(suite, name, *old, seen);
  }

  void decide(const SuiteRun& run, const Attempts& attempts, const CaseRecord& old,
              bool is_elsewhere, CaseOutcome& outcome) const {
    const GateSuite& suite = *run.suite;
    const Observation& first = attempts.first;
    const CaseRecord& now = first.record;
    // A case that is declined gets no inputs.
    if (old.input.hash != now.input.hash && !old.outputs.empty() && !now.outputs.empty()) {
      outcome.set(Answer::input, Verdict::failed, "its input changed");
      outcome.detail = diff_of(old.input, now.input);
    } else if (first.repeats_differ) {
      outcome.set(Answer::unstable, Verdict::failed, "two calls in a row gave different bits");
    } else if (now.outputs.empty() && old.outputs.empty()) {
      outcome.set(Answer::unsupported, Verdict::passed, now.note);
    } else if (outcome.hash == outcome.baseline_hash) {
      outcome.set(Answer::same, Verdict::passed, "the same");
    } else if (matches(suite, outcome.name, old, first)) {
      outcome.set(Answer::accepted, Verdict::passed, "an accepted drift");
      outcome.detail = diff_of(old, now);
    } else if (attempts.second && matches(suite, outcome.name, old, *attempts.second)) {
      outcome.set(Answer::unstable, options_.strict ? Verdict::failed : Verdict::passed,
                  "UNSTABLE: the output differed once, and matched when it was run again");
      outcome.detail = diff_of(old, now);
    } else {
      describe_change(suite, attempts, old, is_elsewhere, outcome);
    }
  }

 private:
  [[nodiscard]] bool matches(const GateSuite& suite, const std::string& name, const CaseRecord& old,
                             const Observation& seen) const {
    const std::string now = seen.record.hash();
    return now == old.hash() || std::ranges::any_of(gate_.drifts, [&](const Drift& drift) {
             return drift.case_name == suite.name + '/' + name && drift.hash == now &&
                    drift.replaces == baseline_.state_of(drift.case_name);
           });
  }

  static void describe_change(const GateSuite& suite, const Attempts& attempts,
                              const CaseRecord& old, bool is_elsewhere, CaseOutcome& outcome) {
    const CaseRecord& now = attempts.first.record;
    outcome.detail = diff_of(old, now);
    std::string what = "the output changed, and was not run again";
    if (attempts.second) {
      what = attempts.second->record.hash() == outcome.hash
                 ? "the output changed, and a second run confirms it"
                 : "the output changed, and a second run gave yet another";
    }
    if (suite.kind == SuiteKind::operators) {
      what = "the bits changed, and the result is still within tolerance";
      if (now.note.starts_with("mistrusted")) what = "the bits changed; tolerance cannot tell here";
      if (now.outputs.empty()) what = "the target no longer takes it";
      if (old.outputs.empty()) what = "the target takes it now";
      outcome.detail += fmt::format("error: {} -> {}\n", old.note, now.note);
    }
    outcome.detail += fmt::format("new hash: {}\n", outcome.hash);
    if (is_elsewhere) {
      outcome.set(Answer::environment, Verdict::unjudged, "in another environment, " + what);
    } else {
      outcome.set(Answer::changed, Verdict::failed, what);
    }
  }

  const Gate& gate_;
  const Options& options_;
  const Baseline& baseline_;
};

std::string selection_of(const Options& options) {
  std::string text = fmt::format("the {} tier", name_of(options.tier));
  if (!options.tags.empty()) text += fmt::format(", tags {}", fmt::join(options.tags, ", "));
  if (!options.suites.empty()) text += fmt::format(", suites {}", fmt::join(options.suites, ", "));
  return options.strict ? text + ", strict" : text;
}

}  // namespace

GateOutcome run_check(const Gate& gate, const Options& options, const std::string& action) {
  GateOutcome outcome{.action = action,
                      .selection = selection_of(options),
                      .shard = options.shard,
                      .drifts = gate.drifts};
  Baseline baseline;
  try {
    baseline = read_baseline(gate.baseline);
  } catch (const UsageError& error) {
    outcome.problems.emplace_back(error.what());
  }
  outcome.baseline_hash = baseline.hash;
  outcome.gate_hash = sha256(normalised(gate.text) + baseline.hash + outcome.selection);
  if (outcome.problems.empty()) {
    for (Drift& drift : outcome.drifts)
      drift.has_lapsed = drift.replaces != baseline.state_of(drift.case_name);
    const Checker checker(gate, options, baseline);
    const std::vector<SuiteRun> runs = observe(
        gate, options, std::bind_front(&Checker::needs_confirming, &checker), Second::unchanged);
    outcome.suites = compare(runs, baseline,
                             [&](const SuiteRun& run, const Attempts& attempts,
                                 const CaseRecord* old, bool is_elsewhere, CaseOutcome& one) {
                               if (old != nullptr)
                                 checker.decide(run, attempts, *old, is_elsewhere, one);
                             });
  }
  log_outcome(gate, options.label, outcome);
  return outcome;
}

Document check(const Options& options) {
  return document_of(run_check(read_gate(options), options, "check"));
}

void accept(const Options& options, Drift drift) {
  if (is_blank(drift.reason) || is_blank(drift.impact))
    throw UsageError("a drift is accepted only with a reason and a note on its impact");
  const Baseline baseline = read_baseline(read_gate(options).baseline);
  const std::size_t slash = drift.case_name.find('/');
  const CaseRecord* old =
      find_case(baseline, drift.case_name.substr(0, slash), drift.case_name.substr(slash + 1));
  if (old == nullptr) {
    throw UsageError(fmt::format("the baseline has no case '{}'; write SUITE/CASE, as check does",
                                 drift.case_name));
  }
  drift.replaces = baseline.state_of(drift.case_name);
  if (lower_case(drift.hash) == old->hash())
    throw UsageError("that is the baseline's hash; give the new one");

  const Lock lock(fs::canonical(options.file).parent_path(), Lock::Mode::exclusive);
  const Gate gate = read_gate(options);
  std::string entry = fmt::format(
      "{}\n[[accept]]\ncase = {}\nhash = {}\nreplaces = {}\nreason = {}\nimpact = {}\n",
      gate.text.ends_with('\n') ? "" : "\n", toml_string(drift.case_name), toml_string(drift.hash),
      toml_string(drift.replaces), toml_string(gate.secrets.hidden(drift.reason)),
      toml_string(gate.secrets.hidden(drift.impact)));
  if (gate.text.find("\r\n") != std::string::npos) entry = replaced(entry, "\n", "\r\n");
  try {
    replace_file(options.file, parse_gate(options, gate.text + entry).text);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("the drift was not added: {}", error.what()));
  }
}

}  // namespace opdiff::gate
