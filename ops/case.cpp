#include <opdiff/ops/case.h>

#include <opdiff/core/errors.h>
#include <opdiff/ops/fields.h>

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <set>
#include <sstream>

namespace opdiff {

void assign(Settings& settings, std::string_view name, std::string_view value) {
  const auto found = std::ranges::find(settings, name, &Setting::name);
  if (found == settings.end()) {
    settings.push_back({std::string(name), std::string(value)});
  } else {
    found->value = value;
  }
}

Setting parse_setting(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos || equals + 1 == text.size()) {
    throw UsageError(fmt::format("'{}' must have the form KEY=VALUE", text));
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

Sweep parse_sweep(const std::vector<std::string>& texts) {
  Sweep sweep;
  for (const std::string& text : texts) {
    const Setting setting = parse_setting(text);
    auto range = std::ranges::find(sweep, setting.name, &Range::name);
    if (range == sweep.end()) range = sweep.insert(range, {setting.name, {}});
    std::istringstream values(setting.value);
    for (std::string value; std::getline(values, value, ',');) range->values.push_back(value);
  }
  return sweep;
}

std::uint64_t parse_seed(std::string_view text) {
  return parse_integer("seed", text, 0, std::numeric_limits<Index>::max());
}

std::string to_text(const Case& c) {
  std::string text = fmt::format("{} path={}", c.op, c.path.name);
  for (const auto& [name, value] : c.settings) text += fmt::format(" {}={}", name, value);
  text += fmt::format(" inputs={}", c.inputs);
  if (!c.far.empty()) text += " far=" + c.far;
  if (c.part != 0) text += fmt::format(" part={}", c.part);
  return text + fmt::format(" seed={}", c.seed);
}

Case parse_case(std::string_view text) {
  constexpr auto example = "'gemm path=bf16 m=3 n=5 k=7'";
  constexpr std::size_t longest = 4096;
  if (text.size() > longest) {
    throw UsageError(
        fmt::format("the case '{:.40}...' is over the limit of {} characters", text, longest));
  }
  std::istringstream words{std::string(text)};
  Case c{};
  if (!(words >> c.op) || c.op.find('=') != std::string::npos) {
    throw UsageError(
        fmt::format("the case '{}' must start with an operator, as in {}", text, example));
  }
  std::set<std::string> seen;
  for (std::string word; words >> word;) {
    const Setting setting = parse_setting(word);
    if (!seen.insert(setting.name).second) {
      throw UsageError(fmt::format("the case gives {} twice", setting.name));
    }
    if (setting.name == "path") {
      c.path = find_path(setting.value);
    } else if (setting.name == "inputs") {
      c.inputs = setting.value;
    } else if (setting.name == "far") {
      c.far = setting.value;
    } else if (setting.name == "part") {
      c.part = parse_integer("part", setting.value, 0, largest_size);
    } else if (setting.name == "seed") {
      c.seed = parse_seed(setting.value);
    } else {
      c.settings.push_back(setting);
    }
  }
  if (!seen.contains("path")) {
    throw UsageError(fmt::format("the case '{}' needs a path, as in {}", text, example));
  }
  return c;
}

}  // namespace opdiff
