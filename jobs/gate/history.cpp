#include <opdiff/jobs/gate/history.h>

#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <sys/file.h>

#include <fcntl.h>
#include <unistd.h>
#include <array>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>

namespace opdiff::gate {
namespace {

constexpr FileFormat format{"opdiff-gate-history", 1};

bool is_a_match(Answer answer) { return answer == Answer::same || answer == Answer::unsupported; }

bool differs(const CaseOutcome& one) {
  return !is_a_match(one.answer) && one.answer != Answer::not_run;
}

Json json_of_suite(const GateOutcome& outcome, const SuiteOutcome& suite) {
  Json cases = Json::array();
  for (const CaseOutcome& one : suite.cases) {
    if (suite.kind == "operators" && (is_a_match(one.answer) || outcome.action == "record"))
      continue;
    cases.push_back({one.name, name_of(one.answer), one.hash.substr(0, 16), one.length,
                     std::round(one.seconds * 1e4) / 1e4});
  }
  return {{"name", suite.name},
          {"kind", suite.kind},
          {"build", suite.build},
          {"left_out", suite.not_chosen + suite.other_shards + std::ssize(suite.problems)},
          {"cases", cases}};
}

Entry entry_of(const Json& json) {
  format.require(json);
  Entry entry{json.at("time"),    json.at("host"),    json.at("label"),
              json.at("verdict"), json.at("summary"), {json.at("action"), "", json.at("baseline")}};
  for (const Json& suite : json.at("suites")) {
    SuiteOutcome& outcome = entry.outcome.suites.emplace_back(
        SuiteOutcome{suite.at("name"), suite.at("kind"), suite.at("build")});
    outcome.not_chosen = suite.at("left_out");
    for (const Json& one : suite.at("cases")) {
      const std::string answer = one.at(1);
      outcome.cases.push_back(
          {.name = one.at(0),
           .answer = static_cast<Answer>(choose("answer", answer, answer_names())),
           .hash = one.at(2),
           .length = one.at(3),
           .seconds = one.at(4)});
    }
  }
  return entry;
}

void append(const fs::path& file, std::string line) {
  const Descriptor log(open(file.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  flock(log.get(), LOCK_EX);
  // A full disk may have cut the last line short.
  char last = '\n';
  if (pread(log.get(), &last, 1, lseek(log.get(), 0, SEEK_END) - 1) == 1 && last != '\n')
    line.insert(0, "\n");
  errno = ENOSPC;
  if (log.get() < 0) throw UsageError("it cannot be opened");
  if (::write(log.get(), line.data(), line.size()) != std::ssize(line) || fsync(log.get()) != 0)
    throw UsageError(std::strerror(errno));
}

/// A time in which a case kept differing from the baseline.
struct Episode {
  std::string case_name;
  std::string answer;  ///< the first one
  std::string last_match;
  std::string start;
  Index runs = 0;
  std::string end;
};

class Timeline {
 public:
  void add(const Entry& entry) {
    const bool is_record = entry.outcome.action == "record";
    if (is_record && entry.verdict != name_of(Verdict::passed)) return;
    for (const SuiteOutcome& suite : entry.outcome.suites) {
      const std::string when =
          fmt::format("{}{}{}{}{}", entry.time, entry.label.empty() ? "" : " ", entry.label,
                      suite.build.empty() ? "" : " build ", suite.build);
      const std::string prefix = suite.name + '/';
      ++run_;
      for (const CaseOutcome& one : is_record ? std::vector<CaseOutcome>() : suite.cases) {
        const std::string name = prefix + one.name;
        if (is_a_match(one.answer)) matched(name, "matched " + when, when);
        if (differs(one)) differed(name, prefix, one.answer, when);
      }
      if (!is_record && (suite.kind != "operators" || suite.not_chosen > 0)) continue;
      // All that it does not list matched.
      for (auto& [name, state] : cases_) {
        if (name.starts_with(prefix) && state.differed_in != run_)
          matched(name, (is_record ? "recorded " : "matched ") + when, when);
      }
      suite_matched_[prefix] = when;
    }
  }

  [[nodiscard]] const std::vector<Episode>& episodes() const { return episodes_; }

  /// Null if the case matched when it was last run.
  [[nodiscard]] const Episode* open_episode(const std::string& name) const {
    const auto found = cases_.find(name);
    return found != cases_.end() && found->second.open ? &episodes_[*found->second.open] : nullptr;
  }

 private:
  struct State {
    std::string last_match;
    std::optional<std::size_t> open;
    Index differed_in = 0;
  };

  void matched(const std::string& name, const std::string& end, const std::string& when) {
    State& state = cases_[name];
    if (state.open) episodes_[*state.open].end = end;
    state = {when};
  }

  void differed(const std::string& name, const std::string& prefix, Answer answer,
                const std::string& when) {
    const std::string before = answer == Answer::added ? "" : suite_matched_[prefix];
    State& state = cases_.try_emplace(name, State{before}).first->second;
    if (!state.open) {
      state.open = episodes_.size();
      episodes_.push_back({name, std::string(name_of(answer)), state.last_match, when});
    }
    ++episodes_[*state.open].runs;
    state.differed_in = run_;
  }

  std::vector<Episode> episodes_;
  std::map<std::string, State> cases_;
  std::map<std::string, std::string> suite_matched_;
  Index run_ = 0;
};

void tell_since_when(const Gate& gate, GateOutcome& outcome) {
  std::optional<Timeline> timeline;
  for (SuiteOutcome& suite : outcome.suites) {
    for (CaseOutcome& one : suite.cases) {
      if (!differs(one) || outcome.action == "record") continue;
      if (!timeline)
        read_history(gate.history, std::bind_front(&Timeline::add, &timeline.emplace()));
      const Episode* episode = timeline->open_episode(suite.name + '/' + one.name);
      if (episode == nullptr) continue;
      if (!one.detail.empty() && !one.detail.ends_with('\n')) one.detail += '\n';
      one.detail += fmt::format("first seen: {}\n", episode->start);
    }
  }
}

}  // namespace

std::string this_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool can_be_history(const fs::path& file) {
  if (!fs::is_regular_file(file)) return true;
  std::string start(4096, '\0');
  start.resize(std::ifstream(file).read(start.data(), std::ssize(start)).gcount());
  // A full disk may have cut the first line short.
  const std::string head = fmt::format(R"({{"format":"{}")", format.name);
  return head.starts_with(start) || replaced(start, " ", "").find(head) != std::string::npos;
}

Index read_history(const fs::path& file, const std::function<void(const Entry&)>& take) {
  Index unread = 0;
  if (!fs::is_regular_file(file)) return 0;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    try {
      if (!is_blank(line)) take(entry_of(parse_json(line)));
    } catch (const std::exception&) {
      ++unread;
    }
  }
  return unread;
}

void log_outcome(const Gate& gate, const std::string& label, GateOutcome& outcome) {
  const Json entry = format.with(
      {{"time", timestamp()},
       {"host", this_host()},
       {"label", gate.secrets.hidden(label)},
       {"action", outcome.action},
       {"verdict", name_of(outcome.verdict())},
       {"summary", outcome.summary()},
       {"baseline", outcome.baseline_hash},
       {"suites", array_of(outcome.suites, std::bind_front(json_of_suite, std::cref(outcome)))}});
  try {
    tell_since_when(gate, outcome);
    fs::create_directories(gate.history.parent_path());
    append(gate.history, entry.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
  } catch (const std::runtime_error& error) {
    outcome.warnings.push_back(fmt::format("this run is not in the history '{}': {}",
                                           gate.history.string(), error.what()));
  }
}

Document history(const Options& options, const std::string& case_name) {
  const Gate gate = read_gate(options);
  Timeline timeline;
  std::deque<Words> latest;
  Index runs = 0;
  const Index unread = read_history(gate.history, [&](const Entry& entry) {
    timeline.add(entry);
    ++runs;
    latest.push_back({entry.time, entry.label, entry.outcome.action, entry.verdict, entry.summary});
    if (latest.size() > 10) latest.pop_front();
  });
  if (runs == 0) throw UsageError(fmt::format("there is no run in '{}'", gate.history.string()));
  Part changes{.heading = "Changes",
               .table = {{"case", "answer", "last matched", "first differed", "runs", "until"}}};
  Json list = Json::array();
  for (const Episode& episode : timeline.episodes()) {
    if (episode.case_name.find(case_name) == std::string::npos) continue;
    changes.table.rows.push_back({episode.case_name, episode.answer, episode.last_match,
                                  episode.start, fmt::to_string(episode.runs),
                                  episode.end.empty() ? "now" : episode.end});
    list.push_back({{"case", episode.case_name},
                    {"answer", episode.answer},
                    {"last_matched", episode.last_match},
                    {"first_differed", episode.start},
                    {"runs", episode.runs},
                    {"until", episode.end}});
  }
  if (list.empty()) changes.paragraphs = {"None."};
  std::string summary = fmt::format("the history has {}, with {}", counted(runs, "run"),
                                    counted(std::ssize(list), "change"));
  if (!case_name.empty()) summary += fmt::format(" in cases whose name has '{}'", case_name);
  if (unread > 0) summary += fmt::format("; {} could not be read", counted(unread, "line"));
  const Part recent{
      .heading = "Latest runs",
      .table = {{"time", "label", "action", "verdict", "summary"}, {latest.begin(), latest.end()}}};
  return {
      "opdiff gate history",
      Verdict::passed,
      summary,
      {recent, changes},
      json_text(FileFormat{"opdiff-gate-changes", 1}.with({{"runs", runs}, {"changes", list}}))};
}

}  // namespace opdiff::gate
