#include <opdiff/core/json.h>
#include <opdiff/identity/identity.h>
#include <opdiff/jobs/quality/comparison.h>
#include <opdiff/jobs/signoff/checks_json.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace opdiff::quality {
namespace {

constexpr FileFormat quality_format{"opdiff-quality", 1};

std::string_view name_of(Standing standing) {
  constexpr std::array names = {"unknown", "none shown", "explained", "unresolved"};
  return names.at(static_cast<std::size_t>(standing));
}

std::string_view name_of(Better better) {
  constexpr std::array names = {"higher", "lower", "unknown"};
  return names.at(static_cast<std::size_t>(better));
}

Check check_of(const Comparison& comparison) {
  Check check{comparison.name, comparison.verdict, comparison.reason};
  if (comparison.standing == Standing::none_shown) check.message += "; no difference is shown";
  if (comparison.standing > Standing::none_shown)
    check.message += fmt::format("; the difference is {}", name_of(comparison.standing));
  check.is_notable =
      comparison.verdict == Verdict::passed && comparison.standing == Standing::unresolved;
  return check;
}

std::string sample_text(const std::vector<double>& values) {
  const Sample sample = sample_of(values);
  if (values.size() < 2)
    return values.empty() ? "none" : fmt::format("{:.5g} (1 run)", sample.mean);
  return fmt::format("{:.5g} sd {:.2g} ({} runs)", sample.mean, sample.deviation, values.size());
}

Table table_of(const std::vector<Comparison>& comparisons) {
  Table table{{"metric", "better", "before", "after", "change", "interval", "allowance"}};
  for (const Comparison& each : comparisons) {
    const auto& interval = each.interval;
    table.rows.push_back(
        {each.name, std::string(name_of(each.better)), sample_text(each.before),
         sample_text(each.after),
         each.before.empty() || each.after.empty() ? "-" : fmt::format("{:+.3g}", each.change()),
         interval ? fmt::format("{:+.3g} to {:+.3g}", interval->low, interval->high) : "-",
         each.allowance ? fmt::format("{:.3g}", *each.allowance) : "-"});
  }
  return table;
}

std::vector<std::string> notes_on(const std::vector<Comparison>& comparisons, double confidence) {
  std::vector<std::string> notes = {
      "Scores detect a fault and do not locate it: opdiff trace finds the layer, and opdiff run "
      "judges the operator.",
      fmt::format(
          "The intervals are Welch's, and hold together with {:g}% confidence. They cover "
          "the spread from run to run, on these questions alone. Too few repeats cannot judge.",
          100 * confidence)};
  if (std::ranges::any_of(comparisons, [](const Comparison& each) {
        return each.interval && each.interval->low == each.interval->high;
      })) {
    notes.emplace_back(
        "Where every repeat gave the same score, the change is taken as exact. If the evaluation "
        "samples, give each repeat its own seed.");
  }
  if (std::ranges::count(comparisons, Standing::unresolved, &Comparison::standing) > 0) {
    notes.emplace_back(
        "A difference stays unresolved unless it is within the allowance, and --signoff ties it to "
        "a record that passed.");
  }
  return notes;
}

std::string summary_of(const std::vector<Comparison>& comparisons,
                       const std::vector<Check>& records, Verdict verdict) {
  const std::string all = counted(std::ssize(comparisons), "metric");
  if (verdict == Verdict::passed) {
    std::string text = "no loss beyond the allowance in " + all;
    for (const Standing standing : {Standing::explained, Standing::unresolved}) {
      if (const auto count = std::ranges::count(comparisons, standing, &Comparison::standing))
        text += fmt::format("; {} {}", counted(count, "difference"), name_of(standing));
    }
    return text;
  }
  const auto first = std::ranges::find(comparisons, verdict, &Comparison::verdict);
  const Check check = first != comparisons.end()
                          ? check_of(*first)
                          : *std::ranges::find(records, verdict, &Check::verdict);
  const auto count = std::ranges::count(comparisons, verdict, &Comparison::verdict);
  return fmt::format("{}: {}{}", check.name, check.message,
                     count > 1 ? fmt::format(" (and {} more of {})", count - 1, all) : "");
}

Json sample_json(const std::vector<double>& values) {
  const Sample sample = sample_of(values);
  return {{"scores", values},
          {"mean", values.empty() ? Json() : Json(sample.mean)},
          {"deviation", values.size() < 2 ? Json() : Json(sample.deviation)}};
}

Json json_of(const Comparison& each) {
  return {{"name", each.name},
          {"better", name_of(each.better)},
          {"before", sample_json(each.before)},
          {"after", sample_json(each.after)},
          {"change", each.before.empty() || each.after.empty() ? Json() : Json(each.change())},
          {"interval", each.interval ? Json{each.interval->low, each.interval->high} : Json()},
          {"allowance", each.allowance ? Json(*each.allowance) : Json()},
          {"sampling_error", each.sampling > 0 ? Json(each.sampling) : Json()},
          {"verdict", opdiff::name_of(each.verdict)},
          {"reason", each.reason},
          {"difference", name_of(each.standing)}};
}

}  // namespace

Document document_of(const std::vector<Comparison>& comparisons, const std::vector<Check>& records,
                     double confidence) {
  Part verdicts{"Against the allowance"};
  std::ranges::transform(comparisons, std::back_inserter(verdicts.checks), check_of);
  const std::vector<std::string> notes = notes_on(comparisons, confidence);
  Document document{"opdiff quality"};
  document.parts = {{.heading = "Scores", .table = table_of(comparisons)}, verdicts};
  if (!records.empty())
    document.parts.push_back({.heading = "Sign-off records", .checks = records});
  document.parts.push_back({"Notes", notes});
  document.verdict = verdict_of(document.parts);
  document.summary = summary_of(comparisons, records, document.verdict);
  document.json = json_text(quality_format.with({{"verdict", opdiff::name_of(document.verdict)},
                                                 {"passed", document.verdict == Verdict::passed},
                                                 {"summary", document.summary},
                                                 {"identity", object_of(facts_of(own_identity()))},
                                                 {"confidence", confidence},
                                                 {"metrics", array_of(comparisons, json_of)},
                                                 {"records", checks_json({{.checks = records}})},
                                                 {"notes", notes}}));
  return document;
}

}  // namespace opdiff::quality
