// Scores in JSON: lm-evaluation-harness's results, records, and numbers under their names.
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/limits.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/jobs/quality/scores.h>

#include <fmt/format.h>

#include <map>

namespace opdiff::quality {
namespace {

/// Python writes NaN and Infinity bare, which JSON forbids.
std::string with_words_quoted(std::string_view text) {
  std::string result;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (is_quoted || !text.substr(i).starts_with(word)) continue;
      result += fmt::format("\"{}\"", word);
      i += word.size();
    }
    if (i == text.size()) break;
    if (text[i] == '"') is_quoted = !is_quoted;
    result += text[i];
    if (is_quoted && text[i] == '\\') result += text.substr(++i, 1);
  }
  return result;
}

std::string text_of(const Json& json) {
  return json.is_string() ? json.get<std::string>() : json.dump();
}

/// Null if there is none.
const Json& member(const Json& json, const std::string& key) {
  static const Json none;
  return json.contains(key) ? json[key] : none;
}

Score with_value(Score score, const Json& json) {
  const std::optional<Number> number = number_in(text_of(json));
  if (number && (number->mark != ',' || !number->may_group)) {
    score.value = number->value;
  } else {
    score.problem = fmt::format("{:.80} is not a score for '{:.80}'", json.dump(), score.name);
  }
  return score;
}

bool is_harness_result(const Json& json) {
  return member(json, "results").is_object() &&
         (json.contains("versions") || json.contains("configs") ||
          json.contains("higher_is_better") ||
          json["results"].dump().find(",none\"") != std::string::npos);
}

void add_harness_task(Scores& all, const Json& json, const std::string& task, Score common) {
  for (const auto& [name, value] :
       {std::pair("version", member(member(json, "versions"), task)),
        std::pair("n-shot", member(member(json, "n-shot"), task)),
        std::pair("samples", member(member(member(json, "n-samples"), task), "effective"))}) {
    if (!value.is_null())
      common.setup +=
          fmt::format("{}{} {:.40}", common.setup.empty() ? "" : ", ", name, text_of(value));
  }
  const Json& metrics = json["results"][task];
  for (const auto& [key, value] : metrics.items()) {
    // A key is "metric,filter", or in old releases the metric alone.
    const std::string metric = key.substr(0, key.find(','));
    if (role_of(plain_name(metric)) == Role::remark || (metric == key && !value.is_number()))
      continue;
    require_few(all.size());
    Score& score = all.emplace_back(common);
    score.name = joined(joined(common.name, task), key);
    score = with_value(score, value);
    if (const Json& higher = member(member(member(json, "higher_is_better"), task), metric);
        higher.is_boolean())
      score.better = higher.get<bool>() ? Better::higher : Better::lower;
    if (const Json& error = member(metrics, metric + "_stderr" + key.substr(metric.size()));
        error.is_number())
      score.sampling = error;
  }
}

bool is_record(const Json& json) {
  return json.is_object() && std::ranges::none_of(json, &Json::is_structured);
}

std::vector<Row> rows_of_records(const Json& records) {
  std::vector<Row> rows(1);
  std::map<std::string, std::size_t> places;
  for (const Json& record : records) {
    Row row{fmt::format("record {}", rows.size())};
    for (const auto& [key, value] : record.items()) {
      const auto [place, is_new] = places.try_emplace(plain_name(key), places.size());
      if (is_new) rows[0].cells.push_back(key);
      row.cells.resize(std::max(row.cells.size(), place->second + 1));
      if (!value.is_null()) row.cells[place->second] = text_of(value);
    }
    rows.push_back(std::move(row));
    require_few(rows.size() * places.size());
  }
  return rows;
}

void add_scores(Scores& all, const Json& json, Score common);

void add_members(Scores& all, const Json& json, Score common) {
  for (const Role role : {Role::task, Role::metric, Role::filter}) {
    for (const auto& [key, value] : json.items()) {
      if (value.is_string() && role_of(plain_name(key)) == role)
        common.name = joined(common.name, text_of(value));
    }
  }
  for (const auto& [key, value] : json.items()) {
    const std::string name = plain_name(key);
    const Role role = role_of(name);
    const bool is_text = !value.is_structured() && !number_in(text_of(value)) &&
                         role != Role::value && direction_of(name) == Better::unknown &&
                         value != "NaN" && value != "Infinity";
    if (is_text || (role >= Role::run && role <= Role::summary) || name == "config") continue;
    Score inner = common;
    if (side_of(name) != Side::unstated) {
      inner.side = side_of(name);
    } else if (role == Role::other) {
      inner.name = joined(inner.name, key);
    } else if (name.starts_with("score") && direction_of(inner.name) == Better::unknown) {
      inner.better = value.is_object() ? Better::unknown : Better::higher;
    }
    add_scores(all, value, inner);
  }
}

void add_scores(Scores& all, const Json& json, Score common) {
  require_few(all.size());
  if (is_harness_result(json)) {
    if (json.contains("model_name"))
      common.model = text_of(json["model_name"]).substr(0, longest_name);
    if (json.contains("date")) common.run = sha256(json["date"].dump() + json["results"].dump());
    for (const auto& [task, metrics] : json["results"].items())
      add_harness_task(all, json, task, common);
  } else if (json.is_array() && !json.empty() && std::ranges::all_of(json, is_record)) {
    std::ranges::move(table_scores(rows_of_records(json), common, ','), std::back_inserter(all));
  } else if (json.is_array()) {
    for (const Json& item : json) add_scores(all, item, common);
  } else if (json.is_object()) {
    add_members(all, json, common);
  } else {
    all.push_back(with_value(common, json));
  }
}

}  // namespace

Scores json_scores(const std::string& text) {
  const std::string quoted = with_words_quoted(text);
  std::string_view rest = quoted;
  // Empty at the end.
  const auto next_line = [&] {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(line.size());
    return line;
  };
  std::string_view line = next_line();
  const bool is_lines = rest.find_first_not_of(" \t\n") != std::string::npos && Json::accept(line);
  if (is_lines) require_json_limits(quoted, Keys::ordered);
  Json json = is_lines ? Json::array() : parse_json(quoted);
  for (; is_lines && !line.empty(); line = next_line()) {
    require_few(json.size());
    try {
      json.push_back(parse_json(line));
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("record {}: {}", json.size() + 1, error.what()));
    }
  }
  Scores all;
  add_scores(all, json, {});
  return all;
}

}  // namespace opdiff::quality
