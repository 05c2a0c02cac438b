// An OpenAI-compatible server, started or already running, and the requests that are sent to it.
#pragma once

#include <opdiff/core/child.h>
#include <opdiff/core/tensor.h>

#include <memory>

namespace opdiff::gate {

enum class Route : std::uint8_t { chat, completion, embeddings };

Route parse_route(std::string_view text);

struct ServerRequest {
  Route route = Route::chat;
  std::string body;    ///< JSON
  double seconds = 0;  ///< to wait for the answer; 0 for the server's `request_seconds`
};

/// A file named *.json is a request's body, whose route is told by `messages`, `prompt` or `input`.
/// Any other is text for `route`. What it leaves open comes from `parameters`, a JSON object, and
/// then from the defaults: temperature 0, a fixed seed and a token limit. Throws `UsageError`.
ServerRequest read_request(const std::filesystem::path& file, Route route = Route::chat,
                           std::string_view parameters = "{}");

struct Reply {
  Settings content;         ///< such as "content" and "tool_calls", with no ids or times
  Index prompt_tokens = 0;  ///< 0 if the server does not say
  Index completion_tokens = 0;
  double seconds = 0;
};

struct ServerSpec {
  /// With or without "/v1". It may be empty if `launch` has {port}.
  std::string url;
  /// No words, to use a running server. {port} in a word stands for a free port.
  Program launch;
  std::string model_name;        ///< for requests; empty for the only one that it lists
  std::string api_key_variable;  ///< may be empty
  std::string health;            ///< a path; empty for the first of the usual ones that it has
  double startup_seconds = 300;
  double request_seconds = 300;
};

/// The variable's value. Throws `UsageError` if it is not set, or could be no key.
std::string api_key_in(const std::string& variable);

/// A request that got no usable answer. Its text never holds the API key.
class ServerError : public std::runtime_error {
 public:
  enum class State : std::uint8_t { answers, lost };

  ServerError(const std::string& message, State now) : std::runtime_error(message), state(now) {}

  State state;
};

class Server {
 public:
  /// Starts it, if it is to be started, and waits until it is healthy. Throws `UsageError`, with
  /// the end of its log.
  explicit Server(const ServerSpec& spec);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Ends a server that was started here, and all of its processes.
  ~Server();

  /// With the prompt cache off, where the server allows. Several threads may call it at once.
  /// Throws `ServerError`.
  [[nodiscard]] Reply send(const ServerRequest& request) const;

  /// What it says of itself, such as "server.version" and "server.model".
  [[nodiscard]] const Settings& facts() const;
  /// Of one that was started here; otherwise 0.
  [[nodiscard]] pid_t id() const;
  [[nodiscard]] bool is_on_this_machine() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace opdiff::gate
