#include <opdiff/jobs/regression/standing.h>

#include <opdiff/core/json.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace opdiff::regression {
namespace {

constexpr FileFormat report_format{"opdiff-bench", 1};

bool is_timed(const Series& series) { return series.state == Series::State::timed; }

/// One word for it, and its verdict.
std::pair<std::string_view, Verdict> outcome_of(const Standing& standing) {
  if (standing.now.state == Series::State::failed) return {"failed", Verdict::failed};
  if (!is_timed(standing.now)) return {"not timed", Verdict::unjudged};
  if (!standing.gap.empty()) return {"not compared", Verdict::unjudged};
  if (!standing.comparison) return {"timed", Verdict::passed};
  const Speed speed = standing.comparison->speed;
  if (speed == Speed::ambiguous) return {name_of(speed), Verdict::unjudged};
  return {name_of(speed), speed == Speed::slower ? Verdict::failed : Verdict::passed};
}

std::string change_text(double ratio) {
  return ratio < 10 ? fmt::format("{:+.1f}%", 100 * (ratio - 1)) : fmt::format("x{:.3g}", ratio);
}

std::string interval_text(const Ratio& ratio) {
  return std::isinf(ratio.high) ? "no interval"
                                : change_text(ratio.low) + " to " + change_text(ratio.high);
}

std::string rate_text(double amount, const Series& series) {
  const double rate = 1e-9 * amount / series.typical();
  if (amount <= 0) return "-";
  return rate < 100 ? fmt::format("{:.3g}", rate) : fmt::format("{:.0f}", rate);
}

std::string message_of(const Standing& standing) {
  const std::string_view outcome = outcome_of(standing).first;
  if (!is_timed(standing.now)) return fmt::format("{}: {}", outcome, standing.now.message);
  if (!standing.gap.empty()) return fmt::format("{}: {}", outcome, standing.gap);
  if (!standing.comparison) return time_text(standing.now.typical());
  const auto& [speed, ratio, doubt] = *standing.comparison;
  return fmt::format("{}, {} ({}){}{}", outcome, change_text(ratio.value), interval_text(ratio),
                     doubt.empty() ? "" : ": ", doubt);
}

Table table_of(const std::vector<Standing>& standings) {
  const bool compares = std::ranges::any_of(
      standings, [](const Standing& each) { return each.comparison.has_value(); });
  Table table{{"time", "GFLOP/s", "GB/s", "benchmark"}};
  if (compares)
    table.columns.insert(table.columns.begin(), {"verdict", "change", "interval", "before"});
  for (const Standing& standing : standings) {
    const Series& now = standing.now;
    if (!is_timed(now)) continue;
    std::vector<std::string>& row = table.rows.emplace_back();
    if (compares) row = {std::string(outcome_of(standing).first), "-", "-", "-"};
    if (standing.comparison && standing.before) {
      const Ratio& ratio = standing.comparison->ratio;
      row = {row[0], change_text(ratio.value), interval_text(ratio),
             time_text(standing.before->typical())};
    }
    row.insert(row.end(), {time_text(now.typical()), rate_text(now.work.operations, now),
                           rate_text(now.work.bytes, now), now.title()});
  }
  return table;
}

Json json_of(const Standing& standing) {
  const Series& now = standing.now;
  const auto [outcome, verdict] = outcome_of(standing);
  Json json = {{"target", now.target},
               {"name", now.name},
               {"verdict", name_of(verdict)},
               {"outcome", outcome},
               {"message", message_of(standing)}};
  if (is_timed(now)) {
    json["seconds"] = now.typical();
    json["flops_per_second"] = now.work.operations / now.typical();
    json["bytes_per_second"] = now.work.bytes / now.typical();
  }
  if (!now.identity.empty()) json["identity"] = object_of(now.identity);
  if (standing.comparison && standing.before) {
    const Ratio& ratio = standing.comparison->ratio;
    json["identity_before"] = object_of(standing.before->identity);
    json["seconds_before"] = standing.before->typical();
    json["ratio"] = json_number(ratio.value);
    json["interval"] = {json_number(ratio.low), json_number(ratio.high)};
  }
  return json;
}

}  // namespace

std::string time_text(double seconds) {
  if (seconds < 0.9995e-6) return fmt::format("{:.3g} ns", 1e9 * seconds);
  if (seconds < 0.9995e-3) return fmt::format("{:.3g} us", 1e6 * seconds);
  return seconds < 0.9995 ? fmt::format("{:.3g} ms", 1e3 * seconds)
                          : fmt::format("{:.2f} s", seconds);
}

std::string rules_text(const Rules& rules) {
  return fmt::format("The margin is {:g}%. The intervals hold together with {:g}% confidence.",
                     100 * rules.margin, 100 * (1 - rules.risk));
}

Document to_document(const std::vector<Standing>& standings,
                     const std::vector<std::string>& notes) {
  Part verdicts{.is_long = true};
  std::map<std::string_view, Index> counts;
  for (const Standing& standing : standings) {
    const auto [outcome, verdict] = outcome_of(standing);
    ++counts[outcome];
    verdicts.checks.push_back({standing.now.title(), verdict, message_of(standing)});
  }
  std::vector<std::string> phrases;
  phrases.reserve(counts.size());
  for (const auto& [outcome, count] : counts)
    phrases.push_back(fmt::format("{} {}", count, outcome));
  Document document{
      "opdiff bench",
      verdict_of({verdicts}),
      standings.empty() ? "nothing to time" : fmt::to_string(fmt::join(phrases, ", ")),
      {{.table = table_of(standings)}, verdicts, {.paragraphs = notes}}};
  document.json = json_text(report_format.with({{"verdict", name_of(document.verdict)},
                                                {"benchmarks", array_of(standings, json_of)},
                                                {"notes", notes}}));
  return document;
}

}  // namespace opdiff::regression
