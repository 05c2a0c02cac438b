// The JSON of an outcome, and the joining of shards.
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/gate/outcome.h>

#include <fmt/format.h>

#include <map>
#include <utility>

namespace opdiff {
namespace gate {
namespace {

using Words = std::vector<std::string>;

constexpr FileFormat format{"opdiff-gate", 1};

Json json_of_case(const CaseOutcome& one) {
  Json json = {{"name", one.name},
               {"answer", name_of(one.answer)},
               {"verdict", name_of(one.verdict)},
               {"message", one.message},
               {"hash", one.hash},
               {"seconds", one.seconds}};
  if (one.baseline_hash != one.hash) json["baseline_hash"] = one.baseline_hash;
  if (!one.unit.empty()) json.update({{"length", one.length}, {"unit", one.unit}});
  if (!one.detail.empty()) json["detail"] = one.detail;
  return json;
}

CaseOutcome case_of(const Json& json) {
  const std::vector verdicts = {name_of(Verdict::passed), name_of(Verdict::failed),
                                name_of(Verdict::unjudged)};
  const std::string hash = json.at("hash");
  return {json.at("name"),
          static_cast<Answer>(choose("answer", json.value("answer", ""), answer_names())),
          static_cast<Verdict>(choose("verdict", json.value("verdict", ""), verdicts)),
          json.at("message"),
          json.value("detail", ""),
          hash,
          json.value("baseline_hash", hash),
          json.value("length", Index{0}),
          json.value("unit", ""),
          json.at("seconds")};
}

Json json_of_suite(const SuiteOutcome& suite) {
  return {{"name", suite.name},
          {"kind", suite.kind},
          {"build", suite.build},
          {"changes",
           {{"settings", suite.settings},
            {"build", suite.build_changes},
            {"environment", suite.environment}}},
          {"problems", suite.problems},
          {"not_chosen", suite.not_chosen},
          {"other_shards", suite.other_shards},
          {"cases", array_of(suite.cases, json_of_case)}};
}

SuiteOutcome suite_of(const Json& json) {
  const Json& changes = json.at("changes");
  SuiteOutcome suite{json.at("name"),        json.at("kind"),     json.at("build"),
                     changes.at("settings"), changes.at("build"), changes.at("environment"),
                     json.at("problems")};
  for (const Json& one : json.at("cases")) suite.cases.push_back(case_of(one));
  suite.not_chosen = json.at("not_chosen");
  suite.other_shards = json.at("other_shards");
  return suite;
}

GateOutcome outcome_of(const Json& json) {
  format.require(json);
  if (json.at("shard").is_null()) throw UsageError("it is no shard's report");
  const std::string shard = json["shard"];
  if (shard.find('/') == std::string::npos) throw UsageError("its shard is not I/N");
  GateOutcome outcome{json.at("action"), json.at("gate"), json.at("baseline"), json.at("selection"),
                      parse_shard(shard)};
  for (const Json& drift : json.at("accepted")) {
    outcome.drifts.push_back({drift.at("case"), drift.at("hash"), drift.at("reason"),
                              drift.at("impact"), drift.at("replaces"),
                              drift.value("lapsed", false)});
  }
  outcome.problems = json.at("problems").get<Words>();
  outcome.warnings = json.at("warnings").get<Words>();
  for (const Json& suite : json.at("suites")) outcome.suites.push_back(suite_of(suite));
  return outcome;
}

void add_new(Words& words, const Words& more) {
  for (const std::string& word : more) {
    if (!contains(words, word)) words.push_back(word);
  }
}

/// Every shard lists the cases that were added or have vanished, and one of them may have run one.
void add_suite(SuiteOutcome& suite, const SuiteOutcome& more) {
  for (const auto list : {&SuiteOutcome::settings, &SuiteOutcome::build_changes,
                          &SuiteOutcome::environment, &SuiteOutcome::problems})
    add_new(suite.*list, more.*list);
  if (suite.build.empty()) suite.build = more.build;
  std::map<std::string, CaseOutcome> cases;
  for (const auto* source : {&std::as_const(suite).cases, &more.cases}) {
    for (const CaseOutcome& one : *source) {
      const auto [place, is_new] = cases.try_emplace(one.name, one);
      if (!is_new && place->second.answer == Answer::added && place->second.hash.empty())
        place->second = one;
    }
  }
  suite.cases.clear();
  for (auto& [name, one] : cases) suite.cases.push_back(std::move(one));
  suite.other_shards = 0;
}

}  // namespace

std::string json_of(const GateOutcome& outcome) {
  const auto json_of_drift = [](const Drift& drift) -> Json {
    return {{"case", drift.case_name},    {"hash", drift.hash},     {"replaces", drift.replaces},
            {"lapsed", drift.has_lapsed}, {"reason", drift.reason}, {"impact", drift.impact}};
  };
  return json_text(format.with({{"action", outcome.action},
                                {"verdict", name_of(outcome.verdict())},
                                {"summary", outcome.summary()},
                                {"gate", outcome.gate_hash},
                                {"baseline", outcome.baseline_hash},
                                {"selection", outcome.selection},
                                {"shard", outcome.shard ? Json(outcome.shard->text()) : Json()},
                                {"accepted", array_of(outcome.drifts, json_of_drift)},
                                {"problems", outcome.problems},
                                {"warnings", outcome.warnings},
                                {"alerts", outcome.alerts},
                                {"suites", array_of(outcome.suites, json_of_suite)}}));
}

}  // namespace gate

Document merge_gate_reports(const std::vector<std::filesystem::path>& files) {
  using namespace gate;
  if (files.empty()) throw UsageError("there is no report to merge");
  std::vector<GateOutcome> shards;
  std::map<Index, std::size_t> places;
  Index count = 0;
  for (const std::filesystem::path& file : files) {
    read_json(file, [&](const Json& json) { shards.push_back(outcome_of(json)); });
    const Shard shard = shards.back().shard.value_or(Shard());
    if (count == 0) count = shard.count;
    if (shards.back().gate_hash != shards[0].gate_hash || shard.count != count) {
      throw UsageError(fmt::format(
          "'{}' and '{}' differ in their gate file, baseline, chosen cases or number of shards",
          files[0].string(), file.string()));
    }
    if (const auto [place, is_new] = places.try_emplace(shard.index, shards.size() - 1); !is_new) {
      throw UsageError(fmt::format("shard {} is repeated: '{}' and '{}'", shard.text(),
                                   files[place->second].string(), file.string()));
    }
  }
  GateOutcome merged = shards[0];
  for (Shard shard{0, count}; shard.index < shard.count; ++shard.index) {
    if (!places.contains(shard.index))
      throw UsageError(fmt::format("shard {} is missing", shard.text()));
    const GateOutcome& more = shards[places[shard.index]];
    add_new(merged.problems, more.problems);
    add_new(merged.warnings, more.warnings);
    for (const SuiteOutcome& suite : more.suites) {
      if (find_named(merged.suites, suite.name) == nullptr) merged.suites.push_back(suite);
      add_suite(*find_named(merged.suites, suite.name), suite);
    }
  }
  merged.shard.reset();
  return document_of(merged);
}

}  // namespace opdiff
