#include <opdiff/jobs/signoff/record.h>

#include <opdiff/core/json.h>
#include <opdiff/core/sha256.h>
#include <opdiff/jobs/signoff/checks_json.h>
#include <opdiff/jobs/signoff/subject.h>
#include <opdiff/targets/own/load.h>

namespace opdiff {
namespace {

constexpr FileFormat record_format{"opdiff-signoff", 1};

/// The same however the file is indented, or its keys are ordered.
std::string digest_of(const Json& json) {
  nlohmann::json sorted = json;
  sorted.erase("digest");
  return sha256(sorted.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Verdict verdict_in(const Json& json) {
  return static_cast<Verdict>(
      choose("verdict", json.at("verdict").get<std::string>(), {"passed", "failed", "unjudged"}));
}

Json section_json(const SignedSection& section) {
  const auto errors_json = [](const FamilyErrors& errors) {
    return Json{{"inputs", errors.family},
                {"cases", errors.cases},
                {"own_error", json_number(errors.own)},
                {"typical_total_error", json_number(errors.typical)},
                {"total_error", json_number(errors.total)},
                {"worst_case", errors.worst_case},
                {"budget", errors.budget ? Json(*errors.budget) : Json()}};
  };
  const auto witness_json = [](const Witness& witness) {
    return Json{{"case", witness.case_text}, {"output_hash", witness.output_hash}};
  };
  return {{"target", section.target},
          {"op", section.op},
          {"path", section.path},
          {"verdict", name_of(section.verdict)},
          {"checks", checks_json({{.checks = section.checks}})},
          {"follows", section.follows},
          {"errors", array_of(section.errors, errors_json)},
          {"not_covered", section.not_covered},
          {"timed_case", section.timed_case},
          {"seconds", section.seconds},
          {"identity", object_of(section.identity)},
          {"witnesses", array_of(section.witnesses, witness_json)}};
}

SignedSection section_of(const Json& json) {
  SignedSection section{.target = json.at("target"),
                        .op = json.at("op"),
                        .path = json.at("path"),
                        .verdict = verdict_in(json),
                        .follows = json.at("follows"),
                        .not_covered = json.at("not_covered"),
                        .identity = settings_of(json.at("identity")),
                        .timed_case = json.at("timed_case"),
                        .seconds = json.at("seconds")};
  for (const Json& check : json.at("checks"))
    section.checks.push_back(
        {check.at("name"), verdict_in(check), check.at("message"), check.at("detail")});
  for (const Json& each : json.at("errors")) {
    section.errors.push_back({each.at("inputs"), each.at("cases"), number_of(each.at("own_error")),
                              number_of(each.at("typical_total_error")),
                              number_of(each.at("total_error")), each.at("worst_case")});
    if (!each.at("budget").is_null()) section.errors.back().budget = each["budget"].get<double>();
  }
  for (const Json& each : json.at("witnesses"))
    section.witnesses.push_back({each.at("case"), each.at("output_hash")});
  return section;
}

}  // namespace

std::string seal(SignoffRecord& record) {
  const Request& request = record.request;
  Json json = record_format.with({{"verdict", name_of(record.verdict)},
                                  {"passed", record.verdict == Verdict::passed},
                                  {"date", record.date},
                                  {"request",
                                   {{"targets", request.targets},
                                    {"ops", request.ops},
                                    {"paths", request.paths},
                                    {"set", words_of(request.sweep)},
                                    {"suite", request.suite},
                                    {"tolerance", request.tolerance},
                                    {"seed", std::to_string(request.seed)}}},
                                  {"identity", object_of(record.identity)},
                                  {"not_covered", record.not_covered},
                                  {"sections", array_of(record.sections, section_json)}});
  json["digest"] = record.digest = digest_of(json);
  return json_text(json);
}

SignoffRecord read_signoff(const std::filesystem::path& file) {
  SignoffRecord record;
  read_json(file, [&](const Json& json) {
    record_format.require(json);
    const Json& request = json.at("request");
    record = {.verdict = verdict_in(json),
              .date = json.at("date"),
              .request = {.targets = request.at("targets"),
                          .ops = request.at("ops"),
                          .paths = request.at("paths"),
                          .sweep = parse_sweep(request.at("set")),
                          .tier = Tier::full,
                          .seed = parse_seed(request.at("seed").get<std::string>()),
                          .suite = request.at("suite"),
                          .tolerance = request.at("tolerance")},
              .identity = settings_of(json.at("identity")),
              .not_covered = json.at("not_covered"),
              .digest = json.at("digest"),
              .is_intact = json["digest"] == digest_of(json)};
    for (const Json& section : json.at("sections")) record.sections.push_back(section_of(section));
  });
  return record;
}

Request with_files(Request request,
                   const std::function<std::string(const std::filesystem::path&)>& move) {
  for (std::string& target : request.targets) {
    if (!names_a_file(target) && !names_a_folder(target)) continue;
    const std::size_t function = target.rfind(".py:");
    const std::size_t end = function == std::string::npos ? target.size() : function + 3;
    target.replace(0, end, move(target.substr(0, end)));
    if (!names_a_file(target)) target.insert(0, "./");
  }
  for (std::string* file : {&request.suite, &request.tolerance}) {
    if (!file->empty()) *file = move(*file);
  }
  return request;
}

}  // namespace opdiff
