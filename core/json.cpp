#include <opdiff/core/json.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/limits.h>

#include <fmt/format.h>

#include <cmath>
#include <limits>

namespace opdiff {

Json FileFormat::with(const Json& rest) const {
  Json json = {{"format", name}, {"version", version}};
  for (const auto& [key, value] : rest.items()) json[key] = value;
  return json;
}

void FileFormat::require(const Json& json) const {
  if (!json.contains("format") || json["format"] != std::string(name))
    throw UsageError(fmt::format("its format is not {}", name));
  if (json.at("version") != version) {
    throw UsageError(fmt::format("it has version {}, and this opdiff reads version {}",
                                 json["version"].dump(), version));
  }
}

Json json_number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

double number_of(const Json& json) {
  using Limits = std::numeric_limits<double>;
  if (json == "nan") return Limits::quiet_NaN();
  if (json == "inf") return Limits::infinity();
  return json == "-inf" ? -Limits::infinity() : json.get<double>();
}

Json object_of(const Settings& settings) {
  Json object = Json::object();
  for (const auto& [name, value] : settings) object[name] = value;
  return object;
}

Settings settings_of(const Json& object) {
  Settings settings;
  for (const auto& [name, value] : object.items()) settings.push_back({name, value});
  return settings;
}

std::string json_text(const Json& json) {
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json parse_json(std::string_view text) {
  require_json_limits(text, Keys::ordered);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw UsageError(fmt::format("it is not JSON:{:.300}", message.substr(message.find(']') + 1)));
  }
}

void read_json(const std::filesystem::path& file, const std::function<void(const Json&)>& read) {
  const std::string text = read_file(file, std::size_t{1} << 30);
  try {
    read(parse_json(text));
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("'{}': {}", file.string(), error.what()));
  }
}

}  // namespace opdiff
