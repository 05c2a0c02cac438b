#include <opdiff/jobs/selftest/selftest.h>

#include <opdiff/core/lists.h>
#include <opdiff/fixtures/suite_file.h>
#include <opdiff/targets/registry.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace opdiff {
namespace {

/// Those asked for, of the kernel's own. Otherwise a fault is tried on one, and a control on two.
std::vector<std::string> paths_for(const variants::Specimen& specimen,
                                   const std::vector<std::string>& wanted) {
  std::vector<std::string> paths = specimen.kernel.paths;
  if (!wanted.empty()) {
    std::erase_if(paths, [&](const std::string& path) { return !contains(wanted, path); });
    return paths;
  }
  if (const auto usual = std::ranges::find(paths, "bf16"); usual != paths.end())
    std::rotate(paths.begin(), usual, usual + 1);
  paths.resize(std::min<std::size_t>(paths.size(), specimen.kinds.empty() ? 2 : 1));
  return paths;
}

/// A request for each of the table's shapes, or one for its limits alone.
std::vector<Request> requests_for(Request request, const Statement& table) {
  request.suite.clear();
  request.sweep = table.entries;
  std::erase_if(request.sweep, [](const Range& range) { return range.name == "path"; });
  std::vector<Request> all;
  for (const Settings& shape : table.shapes) {
    for (Request& own = all.emplace_back(request); const auto& [name, value] : shape)
      own.sweep.push_back({name, {value}});
  }
  return all.empty() ? std::vector{request} : all;
}

void add_to_score(const Selftest& test, const Request& request, Score& score) {
  for (SectionPlan& plan : make_plan(request).sections) {
    plan.stops_early = test.stops_early;
    plan.shrinks = false;
    const Section section = run_section(plan);
    score.cases += section.count(Status::passed) + section.count(Status::failed);
    if (!score.found && !section.causes.empty()) score.found = section.causes[0];
    if (!test.asks_rivals || plan.op->rule) continue;
    const Objections own = ask_rivals(plan, !score.is_sound());
    Objections all = score.rivals.value_or(own);
    for (std::size_t rule = 0; rule < rival_names.size(); ++rule) {
      all.on_gaussians[rule] |= own.on_gaussians[rule];
      all.on_all_families[rule] |= own.on_all_families[rule];
    }
    score.rivals = all;
  }
}

}  // namespace

std::string_view Score::outcome() const {
  if (is_sound()) return found ? "false alarm" : "passed";
  if (!found) return "missed";
  if (contains(kinds, found->finding.kind)) return "named";
  return found->finding.kind == Kind::unexplained ? "unexplained" : "misnamed";
}

std::vector<Score> run_selftest(const Selftest& test,
                                const std::function<void(const Score&)>& on_score) {
  const Request& asked = test.request;
  for (const std::string& op : asked.ops) find_operator(op);
  for (const std::string& path : asked.paths) find_path(path);
  const std::vector<Statement> suite =
      asked.suite.empty() ? std::vector<Statement>() : read_suite_file(asked.suite);
  if (!asked.suite.empty())
    make_plan({.targets = {"cpu"}, .suite = asked.suite});  // refuses a bad one
  std::vector<Score> scores;
  for (const variants::Specimen& specimen : all_specimens()) {
    const std::string& op = specimen.kernel.op;
    const auto table = std::ranges::find(suite, op, &Statement::op);
    const bool is_named =
        asked.targets.empty() || std::ranges::any_of(asked.targets, [&](const std::string& start) {
          return specimen.name.starts_with(start);
        });
    if (!is_named || (!asked.ops.empty() && !contains(asked.ops, op)) ||
        (!asked.suite.empty() && (table == suite.end() || specimen.kinds.empty())))
      continue;
    Request request = asked;
    request.targets = {specimen.name};
    request.ops = {};
    request.paths = paths_for(
        specimen, table != suite.end() && asked.paths.empty() ? table->paths : asked.paths);
    if (request.paths.empty()) continue;
    Score& score = scores.emplace_back(
        Score{specimen.name, fmt::to_string(fmt::join(request.paths, ",")), specimen.kinds});
    if (table == suite.end()) add_to_score(test, request, score);
    for (const Request& own :
         table == suite.end() ? std::vector<Request>() : requests_for(request, *table)) {
      try {
        if (!score.found) add_to_score(test, own, score);
      } catch (const UsageError&) {
        continue;  // the options that bring out this fault do not go with that shape
      }
    }
    if (on_score) on_score(scores.back());
  }
  if (scores.empty())
    throw UsageError("no faulty or sound kernel fits that choice; opdiff list faults shows them");
  return scores;
}

Verdict verdict_of(const Selftest& test, const std::vector<Score>& scores) {
  const Index faults = std::ranges::count(scores, false, &Score::is_sound);
  const Index may_miss =
      test.request.tier == Tier::quick && test.request.suite.empty() ? faults / 20 : 0;
  return contains(scores, "false alarm", &Score::outcome) ||
                 std::ranges::count(scores, "missed", &Score::outcome) > may_miss
             ? Verdict::failed
             : Verdict::passed;
}

}  // namespace opdiff
