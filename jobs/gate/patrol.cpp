#include <opdiff/core/disk.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/jobs/gate/history.h>
#include <opdiff/jobs/gate/median.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <thread>

namespace opdiff::gate {
namespace {

/// A case's usual length and latency are the medians of its first rounds on this host with this
/// baseline. They stay fixed from then on, so that a slow creep is caught as well.
class Usual {
 public:
  void learn(const GateOutcome& outcome) {
    each_case(outcome, [](const std::string&, const CaseOutcome& one, Readings& readings) {
      if (readings.seconds.size() >= 5) return;
      readings.lengths.push_back(static_cast<double>(one.length));
      readings.seconds.push_back(one.seconds);
    });
  }

  Words drifts_in(const GateOutcome& outcome, double length_share, double latency_share) {
    // Less than this is the scheduler's doing.
    constexpr double least_delay = 0.1;
    Words drifts;
    each_case(outcome, [&](const std::string& name, const CaseOutcome& one, Readings& readings) {
      if (readings.lengths.empty()) return;
      const double length = median(readings.lengths);
      if (std::abs(static_cast<double>(one.length) - length) > length_share * length) {
        drifts.push_back(
            fmt::format("the length of {} is {}, and is usually {}", name, one.length, length));
      }
      const double seconds = median(readings.seconds);
      if (readings.seconds.size() >= 3 &&
          one.seconds - seconds > std::max(latency_share * seconds, least_delay)) {
        drifts.push_back(fmt::format("the latency of {} is {:.3f} s, and is usually {:.3f} s", name,
                                     one.seconds, seconds));
      }
    });
    return drifts;
  }

 private:
  struct Readings {
    std::vector<double> lengths;
    std::vector<double> seconds;
  };

  /// An operator case's time is mostly that of its judge.
  template <class Visit>
  void each_case(const GateOutcome& outcome, const Visit& visit) {
    for (const SuiteOutcome& suite : outcome.suites) {
      for (const CaseOutcome& one : suite.cases) {
        const std::string name = suite.name + '/' + one.name;
        if (suite.kind != "operators" &&
            (one.answer == Answer::same || one.answer == Answer::accepted))
          visit(name, one, readings_[outcome.baseline_hash + name]);
      }
    }
  }

  std::map<std::string, Readings> readings_;
};

/// Empty if all is well.
std::string alert_text(const GateOutcome& outcome) {
  std::string text;
  if (outcome.verdict() != Verdict::passed || outcome.count(Answer::unstable) > 0)
    text = outcome.summary() + '\n';
  for (const std::string& drift : outcome.alerts) text += drift + '\n';
  for (const SuiteOutcome& suite : outcome.suites) {
    for (const CaseOutcome& one : suite.cases) {
      if ((one.verdict != Verdict::passed || one.answer == Answer::unstable) && text.size() < 8000)
        text += fmt::format("{}/{}: {}\n", suite.name, one.name, one.message);
    }
  }
  return text;
}

/// Gives what went wrong, if anything did.
std::string raise_alert(Program alert, const std::string& text, const GateOutcome& outcome) {
  try {
    const ScratchFolder scratch;
    alert.input = scratch.path() / "alert.txt";
    replace_file(alert.input, text);
    replace_file(scratch.path() / "report.json", json_of(outcome));
    alert.variables = {{"OPDIFF_ALERT", shortened(text.substr(0, text.find('\n')), 1000)},
                       {"OPDIFF_REPORT", scratch.path() / "report.json"}};
    const Captured captured = run_program(alert, 60);
    return captured.ending.succeeded() ? "" : "it " + captured.ending.text();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace

Verdict patrol(const Options& options, const Patrol& given, Index rounds,
               const std::function<void(const Document&)>& on_round) {
  const Gate first = read_gate(options);
  const Patrol& own = first.patrol;
  const Program alert =
      given.alert.empty() ? Program{own.alert, first.folder} : Program{given.alert};
  if (alert.words.empty())
    throw UsageError("a patrol needs a command to alert with: after --, or as alert in [patrol]");
  const double every = given.seconds.value_or(own.seconds.value_or(300));
  const double length_share = given.length_drift.value_or(own.length_drift.value_or(20)) / 100;
  const double latency_share = given.latency_drift.value_or(own.latency_drift.value_or(50)) / 100;
  Secrets secrets = first.secrets;
  secrets.add_those_of(alert);

  Usual usual;
  read_history(first.history, [&](const Entry& entry) {
    if (entry.outcome.action == "patrol" && entry.host == this_host()) usual.learn(entry.outcome);
  });
  Verdict worst = Verdict::passed;
  for (Index round = 1;; ++round) {
    const Stopwatch stopwatch;
    GateOutcome outcome{.action = "patrol", .selection = "no tier"};
    try {
      outcome = run_check(read_gate(options), options, "patrol");
    } catch (const std::runtime_error& error) {
      if (round == 1) throw;
      outcome.problems = {error.what()};
    }
    outcome.alerts = usual.drifts_in(outcome, length_share, latency_share);
    usual.learn(outcome);
    if (const std::string text = alert_text(outcome); !text.empty()) {
      if (const std::string trouble = raise_alert(alert, text, outcome); !trouble.empty())
        outcome.problems.push_back("the alert was not raised: " + secrets.hidden(trouble));
    }
    if (worst != Verdict::failed && outcome.verdict() != Verdict::passed) worst = outcome.verdict();
    on_round(document_of(outcome));
    if (round == rounds) return worst;
    std::this_thread::sleep_for(std::chrono::duration<double>(every - stopwatch.seconds()));
  }
}

}  // namespace opdiff::gate
