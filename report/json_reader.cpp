#include <opdiff/report/json.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>

namespace opdiff {
namespace {

/// The enumerator up to `last` that has this name.
template <class Enum>
Enum enum_of(const char* what, const Json& json, Enum last) {
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(last); ++i) names.push_back(name_of(static_cast<Enum>(i)));
  return static_cast<Enum>(choose(what, json.get<std::string>(), names));
}

Finding finding_of(const Json& json) {
  Finding finding{enum_of("kind", json.at("kind"), Kind::unexplained),
                  json.at("message"),
                  json.at("tensor"),
                  json.at("axes"),
                  {},
                  json.at("cluster")};
  for (const Json& element : json.at("worst")) {
    finding.worst.push_back(
        {element.at("index"), number_of(element.at("observed")), number_of(element.at("expected")),
         number_of(element.at("absolute_error")), number_of(element.at("relative_error"))});
    if (finding.worst.back().index.size() > finding.axes.size())
      throw UsageError("an element has more indices than its tensor has axes");
  }
  return finding;
}

Measurement measurement_of(const Json& json) {
  Measurement measurement{json.at("tensor")};
  for (const Json& each : json.at("statistics"))
    measurement.statistics.push_back(
        {each.at("name"), number_of(each.at("value")), number_of(each.at("limit"))});
  for (const Json& each : json.at("spreads"))
    measurement.spreads.push_back(
        {each.at("source"), each.at("set_by"), number_of(each.at("value"))});
  return measurement;
}

CaseResult result_of(const Json& json) {
  CaseResult result{.text = json.at("case"),
                    .input_hash = json.at("input_hash"),
                    .status = enum_of("status", json.at("status"), Status::mistrusted),
                    .reason = json.at("reason"),
                    .repeats_differ = json.at("repeats_differ"),
                    .seconds = json.at("seconds"),
                    .details = settings_of(json.at("details"))};
  for (const Json& each : json.at("findings")) result.findings.push_back(finding_of(each));
  for (const Json& each : json.at("measurements"))
    result.measurements.push_back(measurement_of(each));
  if ((result.status == Status::failed) == result.findings.empty())
    throw UsageError("the status of '" + result.text + "' does not fit its findings");
  return result;
}

Section section_of(const Json& json) {
  Section section{.target = json.at("target"),
                  .op = json.at("op"),
                  .path = json.at("path"),
                  .verdict = enum_of("verdict", json.at("verdict"), Verdict::unjudged),
                  .not_covered = json.at("not_covered"),
                  .seconds = json.at("seconds"),
                  .identity = settings_of(json.at("identity")),
                  .options = json.value("options", std::vector<std::string>())};
  for (const Json& each : json.at("causes")) {
    section.causes.push_back({finding_of(each),
                              each.at("case"),
                              each.at("cases"),
                              {},
                              each.at("advice"),
                              each.at("trigger"),
                              each.at("smallest")});
  }
  for (const Json& each : json.at("cases")) section.results.push_back(result_of(each));
  if (const Json& found = json.at("invariance"); !found.is_null()) {
    const std::string summary = found.at("summary");
    const std::size_t colon = summary.find(": ");
    section.invariance = {found.at("comparisons"), found.at("differences"),
                          colon == std::string::npos ? "" : summary.substr(colon + 2)};
  }
  return section;
}

}  // namespace

Report read_report(const std::filesystem::path& file) {
  Report report;
  read_json(file, [&](const Json& json) {
    FileFormat{report_format, report_version}.require(json);
    Json host = json.at("identity");
    report.identity = {host.at("opdiff"), host.at("simd"), host.at("threads")};
    for (const char* key : {"opdiff", "simd", "threads"}) host.erase(key);
    report.identity.host = settings_of(host);
    report.tier = json.at("tier");
    report.not_covered = json.at("not_covered");
    for (const Json& each : json.at("sections")) report.sections.push_back(section_of(each));
    const Json shard = json.value("shard", Json());
    if (shard.is_null()) return;
    report.shard = parse_shard(shard.at("index").dump() + '/' + shard.at("count").dump());
    report.plan_hash = shard.at("plan");
    report.program = shard.at("program");
    if (!shard.at("reproduce").is_null()) report.reproduce = shard["reproduce"];
  });
  return report;
}

}  // namespace opdiff
