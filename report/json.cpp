#include <opdiff/report/json.h>

#include <opdiff/core/json.h>
#include <opdiff/identity/identity.h>
#include <opdiff/report/text.h>

namespace opdiff {
namespace {

Json finding_json(const Finding& finding) {
  const auto element_json = [](const WrongElement& element) {
    return Json{{"index", element.index},
                {"observed", json_number(element.observed)},
                {"expected", json_number(element.expected)},
                {"absolute_error", json_number(element.absolute_error)},
                {"relative_error", json_number(element.relative_error)}};
  };
  return {{"kind", name_of(finding.kind)}, {"message", finding.message},
          {"tensor", finding.tensor},      {"axes", finding.axes},
          {"cluster", finding.cluster},    {"worst", array_of(finding.worst, element_json)}};
}

Json measurement_json(const Measurement& measurement) {
  const auto statistic_json = [](const Statistic& statistic) {
    return Json{{"name", statistic.name},
                {"value", json_number(statistic.value)},
                {"limit", json_number(statistic.limit)}};
  };
  const auto spread_json = [](const Spread& spread) {
    return Json{
        {"source", spread.source}, {"value", json_number(spread.value)}, {"set_by", spread.set_by}};
  };
  return {{"tensor", measurement.tensor},
          {"statistics", array_of(measurement.statistics, statistic_json)},
          {"spreads", array_of(measurement.spreads, spread_json)}};
}

Json invariance_json(const Invariance& invariance) {
  return {{"comparisons", invariance.comparisons},
          {"differences", invariance.differences},
          {"summary", invariance.summary()}};
}

Json distance_json(const Distance& distance) {
  return {{"from", distance.from},
          {"at_fault", distance.at_fault},
          {"cases", distance.cases},
          {"identical", distance.identical},
          {"typical", json_number(distance.between)},
          {"largest", json_number(distance.largest)},
          {"largest_case", distance.largest_case},
          {"new_error", json_number(distance.own_error)},
          {"old_error", json_number(distance.old_error)}};
}

Json section_json(const Report& report, const Section& section) {
  const auto cause_json = [&](const Cause& cause) {
    Json json = finding_json(cause.finding);
    json["cases"] = cause.cases;
    json["case"] = cause.case_text;
    json["advice"] = cause.advice;
    json["trigger"] = cause.trigger;
    json["smallest"] = cause.smallest;
    json["reproduce"] = reproduce_line(report, section, cause.case_text);
    return json;
  };
  const auto case_json = [&](const CaseResult& result) {
    Json json = {{"case", result.text},
                 {"status", name_of(result.status)},
                 {"reason", result.reason},
                 {"input_hash", result.input_hash},
                 {"repeats_differ", result.repeats_differ},
                 {"seconds", result.seconds},
                 {"details", object_of(result.details)},
                 {"findings", array_of(result.findings, finding_json)},
                 {"measurements", array_of(result.measurements, measurement_json)}};
    if (result.status == Status::failed)
      json["reproduce"] = reproduce_line(report, section, result.text);
    return json;
  };
  return {{"target", section.target},
          {"op", section.op},
          {"path", section.path},
          {"identity", object_of(facts_of(section))},
          {"verdict", name_of(section.verdict)},
          {"causes", array_of(section.causes, cause_json)},
          {"not_covered", section.not_covered},
          {"invariance", section.invariance ? invariance_json(*section.invariance) : Json()},
          {"distance", section.distance ? distance_json(*section.distance) : Json()},
          {"options", section.options},
          {"closest_share", section.closest_share()},
          {"seconds", section.seconds},
          {"cases", array_of(section.results, case_json)}};
}

}  // namespace

std::string to_json(const Report& report) {
  Json identity = object_of(facts_of(report.identity));
  identity["threads"] = report.identity.threads;
  const Json json = {
      {"verdict", name_of(report.verdict())},
      {"passed", report.verdict() == Verdict::passed},
      {"tier", report.tier},
      {"shard", report.shard
                    ? Json{{"index", report.shard->index + 1},
                           {"count", report.shard->count},
                           {"plan", report.plan_hash},
                           {"program", report.program},
                           {"reproduce", report.reproduce ? Json(*report.reproduce) : Json()}}
                    : Json()},
      {"identity", identity},
      {"not_covered", report.not_covered},
      {"sections", array_of(report.sections, [&](const Section& section) {
         return section_json(report, section);
       })}};
  return json_text(FileFormat{report_format, report_version}.with(json));
}

}  // namespace opdiff
