// What a check or a recording found, as plain data, and its forms. Internal.
#pragma once

#include <opdiff/jobs/gate/gate.h>

namespace opdiff::gate {

enum class Answer : std::uint8_t {
  same,
  accepted,     ///< it gave the output of an accepted drift
  unstable,     ///< two runs gave different outputs
  changed,      ///< its bits did; an operator's result is still within tolerance
  wrong,        ///< an operator's result is not
  environment,  ///< its bits changed, and so did the hardware or a library
  input,        ///< its input changed
  added,
  vanished,
  error,  ///< the engine failed on it
  not_run,
  unsupported,  ///< the target declines it, as it did before
};

const std::vector<std::string_view>& answer_names();
inline std::string_view name_of(Answer answer) {
  return answer_names()[static_cast<std::size_t>(answer)];
}

struct CaseOutcome {
  std::string name;
  Answer answer = Answer::not_run;
  Verdict verdict = Verdict::unjudged;
  std::string message;
  std::string detail;
  std::string hash;  ///< of its first run's outputs
  std::string baseline_hash;
  Index length = 0;
  std::string unit;  ///< of the length: "token", "byte", or empty for none
  double seconds = 0;

  void set(Answer new_answer, Verdict new_verdict, std::string new_message) {
    answer = new_answer;
    verdict = new_verdict;
    message = std::move(new_message);
  }
};

struct SuiteOutcome {
  std::string name;
  std::string kind;
  std::string build;  ///< a short hash of the engine's build
  /// Each change from the baseline, as "field: old -> new".
  std::vector<std::string> settings;
  std::vector<std::string> build_changes;
  std::vector<std::string> environment;
  std::vector<std::string> problems;
  std::vector<CaseOutcome> cases;  ///< in the order of their names
  Index not_chosen = 0;
  Index other_shards = 0;
};

struct GateOutcome {
  std::string action;     ///< "check", "patrol" or "record"
  std::string gate_hash;  ///< of the gate file, the baseline and what was chosen
  std::string baseline_hash;
  std::string selection;  ///< in words
  std::optional<Shard> shard;
  std::vector<Drift> drifts;
  std::vector<std::string> problems;  ///< that keep it from passing
  std::vector<std::string> warnings;
  std::vector<std::string> alerts;  ///< of a patrol
  std::vector<SuiteOutcome> suites;

  [[nodiscard]] Verdict verdict() const;
  [[nodiscard]] Index count(Answer answer) const;
  [[nodiscard]] std::string summary() const;
};

Document document_of(const GateOutcome& outcome);
/// The format "opdiff-gate".
std::string json_of(const GateOutcome& outcome);

struct Gate;

/// Checks, and adds the outcome to the history.
GateOutcome run_check(const Gate& gate, const Options& options, const std::string& action);

}  // namespace opdiff::gate
