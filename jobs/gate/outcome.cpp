// An outcome's verdict, and its form for people.
#include <opdiff/jobs/gate/outcome.h>

#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/median.h>
#include <opdiff/jobs/gate/text.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <map>

namespace opdiff::gate {
namespace {

using Words = std::vector<std::string>;

/// As in "2 cases changed", in the order of `Answer`.
constexpr std::array phrases = {"unchanged",
                                "with an accepted drift",
                                "UNSTABLE",
                                "changed",
                                "wrong",
                                "changed in another environment",
                                "with a changed input",
                                "added",
                                "vanished",
                                "on which the engine failed",
                                "not run",
                                "unsupported"};

std::string joined(const Words& words, std::string_view separator) {
  return fmt::to_string(fmt::join(words, separator));
}

/// Such as "the quantisation and a parameter changed".
std::string cause_of(const Words& changes) {
  Words causes;
  bool has_other_model = false;
  for (const std::string& change : changes) {
    const std::string name = lower_case(change.substr(0, change.find(": ")));
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    const bool is_model = name.starts_with("model") || name.starts_with("server.model");
    std::string cause = "a parameter";
    if (is_model || name.starts_with("tokenizer")) cause = "";
    if (cause.empty() && has("quantisation")) cause = "the quantisation";
    if (cause.empty() && (has("tokenizer") || has("vocab") || has("chat_template")))
      cause = "the tokenizer";
    has_other_model |= cause.empty();
    if (!cause.empty() && !contains(causes, cause)) causes.push_back(cause);
  }
  if (!has_other_model) return joined(causes, " and ") + " changed";
  // A GGUF file's hash changes along with what is in it.
  const bool has_parameter = std::erase(causes, "a parameter") > 0;
  return fmt::format("the model{} changed{}{}", has_parameter ? " and a parameter" : "",
                     causes.empty() ? "" : ", in ", joined(causes, " and "));
}

Check check_of_problem(const std::string& name, const std::string& problem) {
  const std::size_t end = std::min(problem.find('\n'), problem.size());
  return {name, Verdict::unjudged, problem.substr(0, end), problem.substr(end)};
}

bool is_notable(const CaseOutcome& one) {
  return one.verdict == Verdict::passed && one.answer != Answer::same &&
         one.answer != Answer::added && one.answer != Answer::unsupported;
}

Check check_of(const SuiteOutcome& suite, const CaseOutcome& one) {
  std::string message = one.message;
  if (!one.unit.empty())
    message += fmt::format(" ({}, {:.3f} s)", counted(one.length, one.unit), one.seconds);
  return {suite.name + '/' + one.name, one.verdict, message, one.detail, is_notable(one)};
}

/// Thousands of cases become one check for each operator, path and answer.
void add_operator_checks(const SuiteOutcome& suite, Part& part) {
  constexpr std::size_t most_shown = 3;
  std::map<std::pair<std::string, std::string>, std::vector<const CaseOutcome*>> groups;
  for (const CaseOutcome& one : suite.cases) {
    if (one.answer == Answer::unsupported) continue;
    const std::string start = one.name.substr(0, one.name.find(' ', one.name.find(' ') + 1));
    groups[{start, one.message}].push_back(&one);
  }
  for (const auto& [key, cases] : groups) {
    Check& check = part.checks.emplace_back(
        Check{suite.name + '/' + key.first, cases[0]->verdict,
              fmt::format("{}: {}", counted(std::ssize(cases), "case"), key.second), "",
              is_notable(*cases[0])});
    if (check.verdict == Verdict::passed && !check.is_notable) continue;
    for (std::size_t i = 0; i < std::min(cases.size(), most_shown); ++i) {
      check.detail += fmt::format("{}/{}\n", suite.name, cases[i]->name);
      for (const std::string& line : split(cases[i]->detail, "\n"))
        check.detail += fmt::format("  {}\n", line);
    }
    if (cases.size() > most_shown) check.detail += "--json lists them all\n";
  }
}

Part part_of(const GateOutcome& outcome, const SuiteOutcome& suite) {
  Part part{.heading = suite.name};
  const auto add_changes = [&](const char* name, Verdict verdict, const std::string& message,
                               const Words& changes) {
    if (!changes.empty())
      part.checks.push_back(
          {name, verdict, message, joined(changes, "\n"), verdict == Verdict::passed});
  };
  for (const std::string& problem : suite.problems)
    part.checks.push_back(check_of_problem(suite.name, problem));
  add_changes("settings", outcome.action == "record" ? Verdict::passed : Verdict::failed,
              cause_of(suite.settings), suite.settings);
  add_changes("build", Verdict::passed, "it is a new build", suite.build_changes);
  const bool matters = contains(suite.cases, Answer::environment, &CaseOutcome::answer);
  std::string advice = "it changed, and so did outputs; review them, and record a new baseline";
  const auto is_library = [](const std::string& change) { return change.starts_with("library."); };
  if (suite.kind != "operators" && std::ranges::any_of(suite.environment, is_library))
    advice += ". If a library is a part of your own build, name it under engine in the gate file";
  add_changes("environment", matters ? Verdict::unjudged : Verdict::passed,
              matters ? advice : "it changed", suite.environment);
  if (suite.kind == "operators") {
    add_operator_checks(suite, part);
  } else {
    for (const CaseOutcome& one : suite.cases) {
      if (one.answer != Answer::not_run || suite.problems.empty())
        part.checks.push_back(check_of(suite, one));
    }
  }
  part.is_long = part.checks.size() > 40 || part.checks.empty();
  return part;
}

std::string counts_of(const std::function<Index(Answer)>& count) {
  Words counts;
  for (std::size_t i = 0; i < phrases.size(); ++i) {
    if (const Index n = count(static_cast<Answer>(i)); n > 0)
      counts.push_back(fmt::format("{} {}", counts.empty() ? counted(n, "case") : fmt::to_string(n),
                                   phrases[i]));
  }
  return joined(counts, ", ");
}

Part overview_of(const GateOutcome& outcome) {
  Part part{.table = {{"suite", "kind", "median time", "cases"}}};
  for (const SuiteOutcome& suite : outcome.suites) {
    std::vector<double> times;
    for (const CaseOutcome& one : suite.cases) {
      if (one.seconds > 0) times.push_back(one.seconds);
    }
    Words counts = {counts_of([&](Answer answer) {
      return std::ranges::count(suite.cases, answer, &CaseOutcome::answer);
    })};
    if (suite.not_chosen > 0) counts.push_back(fmt::format("{} not chosen", suite.not_chosen));
    if (suite.other_shards > 0)
      counts.push_back(fmt::format("{} in other shards", suite.other_shards));
    std::erase(counts, "");
    part.table.rows.push_back({suite.name, suite.kind,
                               times.empty() ? "" : fmt::format("{:.3g} s", median(times)),
                               joined(counts, ", ")});
  }
  for (const std::string& problem : outcome.problems)
    part.checks.push_back(check_of_problem("gate", problem));
  for (const std::string& warning : outcome.warnings)
    part.checks.push_back({"warning", Verdict::passed, warning, "", true});
  for (const std::string& alert : outcome.alerts)
    part.checks.push_back({"drift", Verdict::passed, alert, "", true});
  if (outcome.action != "record" && outcome.count(Answer::changed) > 0) {
    part.paragraphs.emplace_back(
        "If the changes are meant, record a new baseline, or accept each one with: opdiff gate "
        "accept GATE.toml --case CASE --hash NEW_HASH --reason TEXT --impact TEXT");
  }
  return part;
}

Part drifts_of(const GateOutcome& outcome) {
  Part part{.heading = "Accepted drifts"};
  for (const Drift& drift : outcome.drifts) {
    std::string state = "its case was not run";
    for (const SuiteOutcome& suite : outcome.suites) {
      for (const CaseOutcome& one : suite.cases) {
        if (one.hash.empty() || suite.name + '/' + one.name != drift.case_name) continue;
        state = one.hash == drift.hash ? "seen in this run" : "not seen in this run";
      }
    }
    if (drift.has_lapsed) state = "the baseline has moved on, so it no longer applies; remove it";
    part.checks.push_back(
        {drift.case_name, Verdict::passed, state,
         fmt::format("reason: {}\nimpact: {}\nhash: {}\n", drift.reason, drift.impact, drift.hash),
         true});
  }
  return part;
}

}  // namespace

const std::vector<std::string_view>& answer_names() {
  static const std::vector<std::string_view> names = {
      "same",  "accepted", "unstable", "changed", "wrong",   "environment",
      "input", "added",    "vanished", "error",   "not-run", "unsupported"};
  return names;
}

Index GateOutcome::count(Answer answer) const {
  Index sum = 0;
  for (const SuiteOutcome& suite : suites)
    sum += std::ranges::count(suite.cases, answer, &CaseOutcome::answer);
  return sum;
}

Verdict GateOutcome::verdict() const {
  bool is_whole = problems.empty();
  Index judged = 0;
  for (const SuiteOutcome& suite : suites) {
    if ((action != "record" && !suite.settings.empty()) ||
        contains(suite.cases, Verdict::failed, &CaseOutcome::verdict))
      return Verdict::failed;
    is_whole &=
        suite.problems.empty() && !contains(suite.cases, Verdict::unjudged, &CaseOutcome::verdict);
    // A launcher ends every shard once one fails, so having no share of the cases is no fault.
    judged += std::ssize(suite.cases) + suite.other_shards;
  }
  return is_whole && judged > count(Answer::unsupported) ? Verdict::passed : Verdict::unjudged;
}

std::string GateOutcome::summary() const {
  Words parts = problems;
  for (const SuiteOutcome& suite : suites) {
    if (!suite.settings.empty()) parts.push_back(suite.name + ": " + cause_of(suite.settings));
    if (!suite.problems.empty())
      parts.push_back(suite.name + ": " + check_of_problem("", suite.problems[0]).message);
  }
  const std::string counts = counts_of([&](Answer answer) { return count(answer); });
  if (!counts.empty() || parts.empty()) parts.push_back(counts.empty() ? "no case ran" : counts);
  if (count(Answer::environment) > 0)
    parts.emplace_back("the hardware or a library changed, so review and record a new baseline");
  if (action == "record") {
    parts.emplace_back(verdict() == Verdict::passed ? "the baseline is recorded"
                                                    : "the baseline is left as it was");
    return joined(parts, "; ");
  }
  return fmt::format("{} ({}{})", joined(parts, "; "), selection,
                     shard ? ", shard " + shard->text() : "");
}

Document document_of(const GateOutcome& outcome) {
  Document document{"opdiff gate " + outcome.action, outcome.verdict(), outcome.summary()};
  for (const SuiteOutcome& suite : outcome.suites)
    document.parts.push_back(part_of(outcome, suite));
  if (!outcome.drifts.empty()) document.parts.push_back(drifts_of(outcome));
  document.parts.push_back(overview_of(outcome));
  document.json = json_of(outcome);
  return document;
}

}  // namespace opdiff::gate
