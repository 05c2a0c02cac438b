// What opdiff's JSON files share. Internal.
#pragma once

#include <opdiff/core/setting.h>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <functional>
#include <string_view>

namespace opdiff {

using Json = nlohmann::ordered_json;

/// The name and the version that a stored file starts with.
struct FileFormat {
  std::string_view name;
  int version;

  /// An object with "format" and "version", and then the entries of `rest`.
  [[nodiscard]] Json with(const Json& rest) const;
  /// Throws `UsageError` unless the JSON has this name and version.
  void require(const Json& json) const;
};

/// JSON has no NaN or infinity, so they are the strings "nan", "inf" and "-inf".
Json json_number(double value);
double number_of(const Json& json);

Json object_of(const Settings& settings);
Settings settings_of(const Json& object);

template <class List, class Convert>
Json array_of(const List& list, const Convert& convert) {
  Json array = Json::array();
  for (const auto& item : list) array.push_back(convert(item));
  return array;
}

/// Indented, with a final line end. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json);

/// Throws `UsageError` for broken JSON, and for more than 64 levels of nesting.
Json parse_json(std::string_view text);

/// Calls `read` on the parsed file, of up to 1 GiB. Whatever goes wrong, in `read` too, is thrown
/// as a `UsageError` that names the file.
void read_json(const std::filesystem::path& file, const std::function<void(const Json&)>& read);

}  // namespace opdiff
