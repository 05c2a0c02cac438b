// The JSON of the OpenAI interface. Internal.
#pragma once

#include <opdiff/jobs/gate/server.h>

namespace opdiff::gate {

std::string_view path_of(Route route);

/// The body with a model's name, unless it has one, and with what turns the prompt cache off:
/// llama.cpp's `cache_prompt`, and vLLM's `cache_salt` if `salt` is not empty.
struct Additions {
  std::string model_name;
  bool cache_prompt = true;
  std::string salt;
};
std::string body_to_send(const ServerRequest& request, const Additions& additions);

/// Each entry of a JSON object, with its value as JSON.
Settings entries_of(std::string_view object);

/// Throws `UsageError` if it is not what that route answers with.
Reply read_reply(Route route, std::string_view body);

/// From the answers of /v1/models, /props and /version, any of which may be empty. Throws
/// `UsageError` if there are several models and none is named.
Settings read_server_facts(const std::string& model_name, std::string_view models,
                           std::string_view props, std::string_view version);

}  // namespace opdiff::gate
