#include <opdiff/jobs/gate/observe.h>

#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/facts.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <mutex>

#include <set>
#include <thread>
#include <utility>

namespace opdiff::gate {
namespace {

void check_selection(const Gate& gate, const Options& options) {
  for (const std::string& name : options.suites) choose_named("suite", name, gate.suites);
  std::set<std::string_view> tags;
  for (const GateSuite& suite : gate.suites) {
    tags.insert(suite.labels.tags.begin(), suite.labels.tags.end());
    for (const CaseFile& one : suite.cases)
      tags.insert(one.labels.tags.begin(), one.labels.tags.end());
  }
  if (tags.empty() && !options.tags.empty()) throw UsageError("the gate has no tags");
  for (const std::string& tag : options.tags)
    choose("tag", lower_case(tag), {tags.begin(), tags.end()});
}

std::string server_key(const GateSuite& suite) {
  const Program program = suite.program_with({});
  std::string key = fmt::format("{}\n{}", suite.server.url, fmt::join(program.words, "\n"));
  for (const auto& [name, value] : program.variables) key += fmt::format("\n{}={}", name, value);
  return key;
}

/// Whether it needs something that only one run on this machine can have.
bool is_exclusive(const GateSuite& suite) {
  return suite.writes_in_place() ||
         (!suite.program.words.empty() && suite.kind == SuiteKind::server &&
          !mentions(suite.program, "{port}"));
}

/// Suites with the same lane run one after another.
std::string lane_of(const GateSuite& suite) {
  if (is_exclusive(suite)) return "";
  if (suite.program.words.empty()) return replaced(replaced(suite.server.url, "/v1", ""), "/", "");
  return suite.models.empty() ? server_key(suite) : suite.models[0];
}

class Runner {
 public:
  Runner(const Gate& gate, const Options& options, const Again& again, Second second)
      : gate_(gate), options_(options), again_(again), second_(second) {}

  std::vector<SuiteRun> run() {
    std::vector<SuiteRun> runs;
    runs.reserve(gate_.suites.size());
    std::map<std::string, std::vector<SuiteRun*>> lanes;
    for (const GateSuite& suite : gate_.suites) {
      SuiteRun& run = runs.emplace_back(SuiteRun{&suite});
      if (suite.kind == SuiteKind::operators) continue;
      Words& names = run.names.emplace();
      for (const CaseFile& one : suite.cases) offer(run, names.emplace_back(one.name), one.labels);
      for (const std::string& pattern : is_named(suite) ? suite.idle_patterns : Words())
        run.problems.push_back(fmt::format("cases = '{}' matches no file", pattern));
      if (!run.cases.empty()) lanes[lane_of(suite)].push_back(&run);
    }
    run_lanes(lanes);
    // A kernel stays on the thread that started the run, and its judge takes every core.
    for (SuiteRun& run : runs) {
      if (run.suite->kind == SuiteKind::operators && is_chosen(*run.suite, run.suite->labels))
        guarded(run, [&] { run_operators(run); });
    }
    for (SuiteRun& run : runs) hide_secrets(run);
    return runs;
  }

 private:
  /// A server that stays up for as long as the suites of a lane can share it.
  struct Resident {
    std::string key;
    std::unique_ptr<Server> server;
    std::string trouble;  ///< why it could not be had
    std::vector<ServerRequest> sent;
  };

  [[nodiscard]] bool is_named(const GateSuite& suite) const {
    return options_.suites.empty() || contains(options_.suites, suite.name);
  }

  [[nodiscard]] bool is_chosen(const GateSuite& suite, const Labels& labels) const {
    const auto has = [&](const std::string& tag) { return contains(labels.tags, lower_case(tag)); };
    return is_named(suite) && labels.tier <= options_.tier &&
           (options_.tags.empty() || std::ranges::any_of(options_.tags, has));
  }

  /// A case's shard depends on its own suite alone, so machines agree though one lacks a target.
  void offer(SuiteRun& run, const std::string& name, const Labels& labels) const {
    if (!is_chosen(*run.suite, labels)) return;
    const Index place =
        (run.suite - gate_.suites.data()) + std::ssize(run.cases) + run.other_shards;
    if (options_.shard.value_or(Shard()).owns(place)) {
      run.cases[name];
    } else {
      ++run.other_shards;
    }
  }

  static void guarded(SuiteRun& run, const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      run.problems.emplace_back(error.what());
    }
  }

  void tell(const SuiteRun& run, const std::string& what) {
    const std::scoped_lock lock(mutex_);
    if (options_.on_progress) options_.on_progress(run.suite->name + ": " + what);
  }

  void run_lanes(std::map<std::string, std::vector<SuiteRun*>>& lanes) {
    auto next = lanes.begin();
    const auto take = [&]() -> std::vector<SuiteRun*>* {
      const std::scoped_lock lock(mutex_);
      return next == lanes.end() ? nullptr : &(next++)->second;
    };
    std::vector<std::jthread> threads(std::min<Index>(gate_.jobs, std::ssize(lanes)));
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        while (std::vector<SuiteRun*>* lane = take()) run_lane(*lane);
      });
    }
  }

  void run_lane(std::vector<SuiteRun*>& lane) {
    std::ranges::sort(lane, {},
                      [](const SuiteRun* run) { return std::pair(server_key(*run->suite), run); });
    std::optional<Lock> lock;
    Resident resident;
    for (SuiteRun* run : lane) {
      guarded(*run, [&] {
        if (!lock && is_exclusive(*run->suite)) lock.emplace(gate_.file, Lock::Mode::exclusive);
        run_engine(*run, resident);
      });
    }
  }

  void run_engine(SuiteRun& run, Resident& resident) {
    const GateSuite& suite = *run.suite;
    tell(run, "hashing its files");
    api_key_in(suite.server.api_key_variable);
    run.facts = facts_of_engine(gate_, suite);
    if (suite.kind == SuiteKind::command) {
      run_command(run);
    } else {
      run_server(run, *run.facts, resident);
    }
  }

  void run_command(SuiteRun& run) {
    const GateSuite& suite = *run.suite;
    run.has_all_facts = true;
    std::map<fs::path, std::string> before = stamps_of_words(suite);
    run_cases(
        run, 2, [&](const std::string& name) { return observe_command(gate_, suite, name); },
        [] {});
    std::vector<fs::path> written;
    for (const auto& [file, stamp] : stamps_of_words(suite)) {
      if (stamp != before[file]) written.push_back(file);
    }
    if (!written.empty()) run.facts = facts_of_engine(gate_, suite, written);
  }

  void start(const SuiteRun& run, Resident& resident) {
    tell(run, "waiting for the server");
    resident.trouble.clear();
    resident.sent.clear();
    resident.server.reset();
    try {
      resident.server = std::make_unique<Server>(run.suite->server_with_launch());
    } catch (const UsageError& error) {
      resident.trouble = error.what();
      throw;
    }
  }

  void run_server(SuiteRun& run, Facts& facts, Resident& resident) {
    const GateSuite& suite = *run.suite;
    std::map<std::string, ServerRequest> requests;
    for (const auto& [name, attempts] : run.cases) requests[name] = suite.request_for(name);
    const std::string key =
        server_key(suite) + suite.server.model_name + suite.server.api_key_variable;
    if (std::exchange(resident.key, key) != key) start(run, resident);
    if (!resident.trouble.empty()) throw UsageError(resident.trouble);
    add_facts(facts, facts_of_server(*resident.server, facts.settings));
    run.has_all_facts = true;
    const auto send = [&](const ServerRequest& request) {
      Observation seen = ask(*resident.server, resident.sent.emplace_back(request));
      if (seen.is_engine_lost) resident.key.clear();
      return seen;
    };
    const std::vector<ServerRequest> of_earlier_suites = resident.sent;
    const auto rewind = [&] {
      start(run, resident);
      for (const ServerRequest& request : of_earlier_suites) {
        if (const Observation seen = send(request); seen.is_engine_lost)
          throw UsageError(seen.error);
      }
    };
    run_cases(run, 1, [&](const std::string& name) { return send(requests[name]); }, rewind);
  }

  [[nodiscard]] Observation ask(const Server& server, const ServerRequest& request) const {
    Observation seen{{content_of("input", gate_.secrets.hidden(request.body))}};
    try {
      const Reply reply = server.send(request);
      for (const auto& [name, text] : reply.content) {
        seen.record.outputs.push_back(content_of(name, normalised(gate_.secrets.hidden(text))));
        seen.length += seen.record.outputs.back().size;
      }
      seen.counts_tokens = reply.completion_tokens > 0;
      if (seen.counts_tokens) seen.length = reply.completion_tokens;
      seen.seconds = reply.seconds;
    } catch (const ServerError& error) {
      seen.error = error.what();
      seen.is_engine_lost = error.state == ServerError::State::lost;
    }
    return seen;
  }

  /// It gives up once the engine has hung or died `patience` times in a row. `rewind` brings it
  /// back to where it was before the first case.
  void run_cases(SuiteRun& run, int patience,
                 const std::function<Observation(const std::string&)>& run_case,
                 const std::function<void()>& rewind) {
    int losses = 0;
    const auto attempt = [&](const std::string& name) {
      if (losses >= patience) throw UsageError("the engine hung or died, so the rest was not run");
      tell(run, name);
      Observation seen = run_case(name);
      losses = seen.is_engine_lost ? losses + 1 : 0;
      return seen;
    };
    for (auto& [name, attempts] : run.cases) attempts = {true, attempt(name)};
    Words wanted;
    for (const auto& [name, attempts] : run.cases) {
      if (attempts.first.error.empty() && again_(*run.suite, name, attempts.first))
        wanted.push_back(name);
    }
    if (second_ == Second::backwards || wanted.empty()) {
      for (; !wanted.empty(); wanted.pop_back())
        run.cases[wanted.back()].second = attempt(wanted.back());
      return;
    }
    if (losses < patience) rewind();
    for (auto& [name, attempts] : run.cases) {
      if (name > wanted.back()) break;
      if (attempts.first.is_engine_lost) continue;
      Observation seen = attempt(name);
      if (std::ranges::binary_search(wanted, name)) attempts.second = std::move(seen);
    }
  }

  void run_operators(SuiteRun& run) {
    const GateSuite& suite = *run.suite;
    Plan plan = make_plan(suite.request);
    std::set<std::string> names;
    for (const SectionPlan& section : plan.sections) {
      for (const Case& c : section.cases) names.insert(to_text(c));
    }
    run.names.emplace(names.begin(), names.end());
    for (const std::string& name : names) offer(run, name, suite.labels);
    if (run.cases.empty()) return;
    Facts& facts = run.facts.emplace(facts_of_operators(suite));
    const auto show = [&](const std::string& what) { tell(run, what); };
    const auto is_here = [&](const std::string& name) { return run.cases.contains(name); };
    std::set<std::string> repeated;
    for (auto& [name, seen] : observe_operators(std::move(plan), is_here, facts, show)) {
      if (again_(suite, name, seen)) repeated.insert(name);
      run.cases[name] = {true, std::move(seen)};
    }
    run.has_all_facts = true;
    if (repeated.empty()) return;
    // A new plan has new workers, so that what a kernel chose as it started can differ.
    const auto is_repeated = [&](const std::string& name) { return repeated.contains(name); };
    for (auto& [name, seen] : observe_operators(make_plan(suite.request), is_repeated, facts, show))
      run.cases[name].second = std::move(seen);
  }

  void hide_secrets(SuiteRun& run) const {
    const auto hide = [&](std::string& text) { text = gate_.secrets.hidden(text); };
    std::ranges::for_each(run.problems, hide);
    for (auto& [name, attempts] : run.cases) {
      hide(attempts.first.error);
      if (attempts.second) hide(attempts.second->error);
    }
    if (!run.facts) return;
    for (Settings* facts : {&run.facts->settings, &run.facts->build, &run.facts->environment}) {
      for (Setting& fact : *facts) hide(fact.value);
    }
  }

  const Gate& gate_;
  const Options& options_;
  const Again& again_;
  Second second_;
  std::mutex mutex_;
};

}  // namespace

std::vector<SuiteRun> observe(const Gate& gate, const Options& options, const Again& again,
                              Second second) {
  check_selection(gate, options);
  return Runner(gate, options, again, second).run();
}

}  // namespace opdiff::gate
