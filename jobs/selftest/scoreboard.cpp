#include <opdiff/jobs/selftest/selftest.h>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace opdiff {
namespace {

/// One row of the table: the faults caught and the sound kernels failed, of those that the rivals
/// were asked about.
std::pair<Index, Index> tally(const std::vector<Score>& scores,
                              const std::function<bool(const Score&, const Objections&)>& objects) {
  std::pair<Index, Index> counts;
  for (const Score& score : scores) {
    if (score.rivals && objects(score, *score.rivals))
      ++(score.is_sound() ? counts.second : counts.first);
  }
  return counts;
}

std::string rivals_table(const std::vector<Score>& scores) {
  const auto [faults, controls] = tally(scores, [](auto&, auto&) { return true; });
  if (faults + controls == 0) return "";
  constexpr auto row = "{:<24}{:>10}{:>14}{:>14}{:>14}\n";
  std::string text = fmt::format("\nOf the {} and {} whose results are plain numbers:\n\n",
                                 counted(faults, "fault"), counted(controls, "sound kernel"));
  text += fmt::format("{:<24}{:>24}{:>28}\n", "", "on unit Gaussians", "on opdiff's inputs");
  text += fmt::format(row, "rule", "caught", "false alarms", "caught", "false alarms");
  for (std::size_t rule = 0; rule < rival_names.size(); ++rule) {
    const auto plain =
        tally(scores, [&](auto&, const Objections& rivals) { return rivals.on_gaussians[rule]; });
    const auto ours = tally(
        scores, [&](auto&, const Objections& rivals) { return rivals.on_all_families[rule]; });
    text += fmt::format(row, rival_names[rule], plain.first, plain.second, ours.first, ours.second);
  }
  const auto own = tally(scores, [](const Score& score, auto&) { return score.found.has_value(); });
  return text + fmt::format(row, "opdiff", "", "", own.first, own.second);
}

using Json = nlohmann::ordered_json;

Json json_of(const Cause& cause) {
  return {{"kind", name_of(cause.finding.kind)},
          {"message", cause.finding.message},
          {"case", cause.case_text}};
}

Json json_of(const Objections& rivals) {
  Json rules;
  for (std::size_t rule = 0; rule < rival_names.size(); ++rule) {
    rules[rival_names[rule]] = {{"on_gaussians", rivals.on_gaussians[rule]},
                                {"on_all_families", rivals.on_all_families[rule]}};
  }
  return rules;
}

Json json_of(const Score& score) {
  Json kinds = Json::array();
  for (const Kind kind : score.kinds) kinds.push_back(name_of(kind));
  return {{"name", score.name},
          {"path", score.path},
          {"outcome", score.outcome()},
          {"cases", score.cases},
          {"right_kinds", kinds},
          {"found", score.found ? json_of(*score.found) : Json()},
          {"rules", score.rivals ? json_of(*score.rivals) : Json()}};
}

}  // namespace

std::string remark_on(const Score& score) {
  if (score.outcome() == "named" || score.outcome() == "passed") return "";
  const std::string said = score.found ? fmt::format(": {}: {}", name_of(score.found->finding.kind),
                                                     score.found->finding.message)
                                       : "";
  const std::string where =
      score.found && score.is_sound() ? fmt::format(", in '{}'", score.found->case_text) : "";
  return fmt::format("{:<12} {} on {}{}{}\n", score.outcome(), score.name, score.path, said, where);
}

std::string scoreboard(const std::vector<Score>& scores) {
  const auto count = [&](std::string_view outcome) {
    return std::ranges::count(scores, outcome, &Score::outcome);
  };
  const Index faults = std::ranges::count(scores, false, &Score::is_sound);
  Index sound_cases = 0;
  for (const Score& score : scores) sound_cases += score.is_sound() ? score.cases : 0;
  std::string text =
      fmt::format("\nCaught {} of {}: {} named rightly, {} unexplained, {} misnamed.\n",
                  faults - count("missed"), counted(faults, "fault"), count("named"),
                  count("unexplained"), count("misnamed"));
  if (faults == 0) text = "\n";
  if (sound_cases > 0)
    text += fmt::format("Passed {} of {}, over {}.\n", count("passed"),
                        counted(std::ssize(scores) - faults, "sound kernel"),
                        counted(sound_cases, "case"));
  return text + rivals_table(scores);
}

std::string to_json(const Selftest& test, const std::vector<Score>& scores) {
  Json all = {{"format", "opdiff-selftest"},
              {"version", 1},
              {"verdict", name_of(verdict_of(test, scores))},
              {"tier", name_of(test.request.tier)},
              {"seed", test.request.seed}};
  for (const Score& score : scores) all["kernels"].push_back(json_of(score));
  return all.dump(1) + '\n';
}

}  // namespace opdiff
