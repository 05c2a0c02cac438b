#include <opdiff/jobs/exchange/manifest.h>

#include <opdiff/check/operators.h>
#include <opdiff/core/json.h>
#include <opdiff/fixtures/files/files.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

constexpr auto file_name = "manifest.json";
constexpr FileFormat given_format{GivenCase::format, GivenCase::version};

ExportedSection read_section(const Json& json) {
  ExportedSection section{.whole_suite = json.at("whole_suite"), .gaps = json.at("not_covered")};
  for (const auto& [tensor, axes] : json.at("axes").items())
    section.layout.axes.push_back({tensor, axes});
  for (const Json& entry : json.at("cases")) {
    const Case& c = section.cases
                        .emplace_back(ExportedCase{entry.at("name"),
                                                   read_case(entry.at("case").get<std::string>()),
                                                   entry.at("input_hash")})
                        .c;
    if (c.op != section.cases[0].c.op || c.path.name != section.cases[0].c.path.name)
      throw UsageError("a section mixes operators or paths");
  }
  if (section.cases.empty()) throw UsageError("a section has no cases");
  return section;
}

}  // namespace

void write_manifest(const std::filesystem::path& folder, const Manifest& manifest) {
  if (const std::optional<GivenCase>& given = manifest.given) {
    const Json call = {
        {"origin", given->origin}, {"case", to_text(given->c)}, {"input_hash", given->input_hash}};
    write_bytes(folder / file_name, {json_text(given_format.with(call))});
    return;
  }
  Json json = {
      {"format", Manifest::format}, {"version", Manifest::version}, {"tier", manifest.tier}};
  for (const ExportedSection& section : manifest.sections) {
    Json entry = {{"axes", Json::object()},
                  {"whole_suite", section.whole_suite},
                  {"not_covered", section.gaps}};
    for (const Range& range : section.layout.axes) entry["axes"][range.name] = range.values;
    for (const ExportedCase& each : section.cases)
      entry["cases"].push_back(
          {{"name", each.name}, {"case", to_text(each.c)}, {"input_hash", each.input_hash}});
    json["sections"].push_back(entry);
  }
  write_bytes(folder / file_name, {json.dump(1), "\n"});
}

Manifest read_manifest(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / file_name;
  if (!std::filesystem::is_regular_file(file)) {
    throw UsageError(fmt::format(
        "'{}': there is no such file; give the folder that opdiff export wrote", file.string()));
  }
  Manifest manifest;
  read_json(file, [&](const Json& json) {
    if (json.is_object() && json.value("format", "") == GivenCase::format) {
      given_format.require(json);
      manifest.given = {json.at("origin"), parse_case(json.at("case").get<std::string>()),
                        json.at("input_hash")};
      return;
    }
    FileFormat{Manifest::format, Manifest::version}.require(json);
    manifest.tier = json.at("tier");
    for (const Json& section : json.at("sections"))
      manifest.sections.push_back(read_section(section));
  });
  return manifest;
}

std::vector<std::size_t> order_in_file(const Layout& layout, const TensorSpec& spec) {
  return spec.order.empty() ? layout.order_of(spec) : spec.order;
}

}  // namespace opdiff
