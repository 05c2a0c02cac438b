#include <opdiff/jobs/gate/protocol.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/json.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/sha256.h>
#include <opdiff/jobs/gate/text.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace opdiff::gate {
namespace {

struct RouteEntry {
  std::string_view name;
  std::string_view path;
  const char* key;
};
constexpr std::array<RouteEntry, 3> routes = {{{"chat", "/v1/chat/completions", "messages"},
                                               {"completion", "/v1/completions", "prompt"},
                                               {"embeddings", "/v1/embeddings", "input"}}};

/// Null where any step of the way is missing.
const Json& at(const Json& json, std::initializer_list<const char*> way) {
  static const Json none;
  const Json* place = &json;
  for (const char* key : way) place = place->contains(key) ? &(*place)[key] : &none;
  return *place;
}

/// Null if it is none: some servers answer any path with their start page.
Json parse_if_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const UsageError&) {
    return {};
  }
}

std::string text_of(const Json& json) {
  if (json.is_null()) return "";
  return json.is_string() ? json.get<std::string>() : json.dump();
}

Json body_of_text(std::string text, Route route) {
  if (!is_utf8(text)) throw UsageError("it is not UTF-8");
  text = replaced(text, "\r\n", "\n");
  if (text.ends_with('\n')) text.pop_back();
  Json body;
  body[routes[static_cast<std::size_t>(route)].key] =
      route == Route::chat ? Json::array({{{"role", "user"}, {"content", text}}}) : Json(text);
  return body;
}

Route route_of(const Json& body) {
  const auto has_key = [&](const RouteEntry& route) { return body.contains(route.key); };
  if (std::ranges::count_if(routes, has_key) != 1)
    throw UsageError(R"(a request is an object with one of "messages", "prompt" and "input")");
  return static_cast<Route>(std::ranges::find_if(routes, has_key) - routes.begin());
}

/// One element to a line, so that a diff is short.
std::string lines_of(const Json& json) {
  if (!json.is_array()) return text_of(json) + '\n';
  std::string lines;
  for (const Json& element : json) lines += element.dump() + '\n';
  return lines;
}

void add_choice(Route route, const Json& choice, const std::string& prefix, Settings& content) {
  const auto add = [&](const char* name, const std::string& text) {
    if (!text.empty()) content.push_back({prefix + name, text});
  };
  const Json& message = route == Route::chat ? choice.at("message") : choice;
  if (!message.is_object()) throw UsageError("a choice has no message");
  content.push_back({prefix + "content",
                     text_of(route == Route::chat ? at(message, {"content"}) : choice.at("text"))});
  // Servers are moving from the first name to the second, and some send both.
  const std::string reasoning = text_of(at(message, {"reasoning_content"}));
  add("reasoning", reasoning.empty() ? text_of(at(message, {"reasoning"})) : reasoning);
  add("refusal", text_of(at(message, {"refusal"})));
  std::string calls;
  const auto add_call = [&](const Json& function) {
    calls +=
        fmt::format("{} {}\n", text_of(function.at("name")), text_of(at(function, {"arguments"})));
  };
  for (const Json& call : at(message, {"tool_calls"})) add_call(call.at("function"));
  if (const Json& old_style = at(message, {"function_call"}); old_style.is_object())
    add_call(old_style);
  add("tool_calls", calls);
  if (const Json& logprobs = at(choice, {"logprobs"}); !logprobs.empty())
    add("logprobs", lines_of(logprobs.contains("content") ? logprobs["content"] : logprobs));
  add("finish_reason", text_of(at(choice, {"finish_reason"})));
}

}  // namespace

Route parse_route(std::string_view text) {
  return static_cast<Route>(&choose_named("endpoint", text, routes) - routes.data());
}

std::string_view path_of(Route route) { return routes[static_cast<std::size_t>(route)].path; }

ServerRequest read_request(const std::filesystem::path& file, Route route,
                           std::string_view parameters) {
  std::string text = read_file(file, largest_input);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  try {
    Json body = lower_case(file.extension()) == ".json" ? parse_json(text)
                                                        : body_of_text(std::move(text), route);
    route = route_of(body);
    const auto fill = [&](const Json& entries) {
      for (const auto& [key, value] : entries.items()) body.emplace(key, Json(value));
    };
    fill(parse_json(parameters));
    if (route != Route::embeddings) fill({{"temperature", 0}, {"seed", 1}});
    if (route != Route::embeddings && !body.contains("max_completion_tokens"))
      body.emplace("max_tokens", 128);
    if (at(body, {"stream"}) == true) throw UsageError("streamed answers are not supported");
    return {route, json_text(body)};
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("'{}': {}", file.string(), error.what()));
  }
}

std::string body_to_send(const ServerRequest& request, const Additions& additions) {
  Json body = parse_json(request.body);
  if (!additions.model_name.empty()) body.emplace("model", additions.model_name);
  if (request.route != Route::embeddings) {
    if (additions.cache_prompt) body.emplace("cache_prompt", false);
    if (!additions.salt.empty()) body.emplace("cache_salt", additions.salt);
  }
  return body.dump();
}

Settings entries_of(std::string_view object) {
  const Json json = parse_if_json(object);
  Settings entries;
  for (const auto& [key, value] : json.items()) entries.push_back({key, value.dump()});
  return entries;
}

Reply read_reply(Route route, std::string_view body) {
  const Json json = parse_if_json(body);
  const char* key = route == Route::embeddings ? "data" : "choices";
  if (!at(json, {key}).is_array() || json[key].empty())
    throw UsageError(fmt::format(R"(it is no JSON object with "{}")", key));
  Reply reply;
  try {
    std::vector<Json> items = json[key];
    std::ranges::sort(items, std::less(),
                      [](const Json& item) { return item.value("index", Index{0}); });
    for (std::size_t i = 0; i < items.size(); ++i) {
      const std::string prefix = items.size() > 1 ? fmt::format("{}.", i) : "";
      if (route != Route::embeddings) {
        add_choice(route, items[i], prefix, reply.content);
        continue;
      }
      // JSON has no NaN, so servers write null.
      const Json& embedding = items[i].at("embedding");
      if (embedding.empty() || contains(embedding, Json()))
        throw UsageError("an embedding is empty, or holds something that is not a number");
      reply.content.push_back({prefix + "embedding", lines_of(embedding)});
    }
  } catch (const Json::exception& error) {
    throw UsageError(error.what());
  }
  const auto count = [&](const char* name) {
    const Json& value = at(json, {"usage", name});
    return value.is_number_integer() ? value.get<Index>() : 0;
  };
  reply.prompt_tokens = count("prompt_tokens");
  reply.completion_tokens = count("completion_tokens");
  return reply;
}

Settings read_server_facts(const std::string& model_name, std::string_view models,
                           std::string_view props, std::string_view version) {
  const Json list = parse_if_json(models);
  Json model;
  std::vector<std::string> names;
  for (const Json& entry : at(list, {"data"})) {
    names.push_back(text_of(at(entry, {"id"})));
    if (names.back() == model_name || list["data"].size() == 1) model = entry;
  }
  if (model_name.empty() && names.size() > 1) {
    throw UsageError(fmt::format("the server has several models; choose one with model_name: {}",
                                 fmt::join(names, ", ")));
  }
  Settings facts;
  const auto add = [&](const char* name, const Json& value) {
    if (!text_of(value).empty()) facts.push_back({std::string("server.") + name, text_of(value)});
  };
  const Json own = parse_if_json(props);
  add("model", model_name.empty() ? at(model, {"id"}) : Json(model_name));
  add("model.path", at(own, {"model_path"}));
  add("model.parameters", at(model, {"meta", "n_params"}));
  add("model.bytes", at(model, {"meta", "size"}));
  add("model.vocabulary", at(model, {"meta", "n_vocab"}));
  if (own.contains("chat_template"))
    add("model.chat_template", sha256(text_of(own["chat_template"])));
  add("kind", at(model, {"owned_by"}));
  add("version",
      own.contains("build_info") ? own["build_info"] : at(parse_if_json(version), {"version"}));
  add("context", at(own, {"default_generation_settings", "n_ctx"}));
  add("slots", at(own, {"total_slots"}));
  return facts;
}

}  // namespace opdiff::gate
