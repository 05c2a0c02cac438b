#include <opdiff/jobs/gate/server.h>

#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/jobs/gate/folder.h>
#include <opdiff/jobs/gate/http.h>
#include <opdiff/jobs/gate/protocol.h>
#include <opdiff/jobs/gate/text.h>
#include <opdiff/targets/module.h>

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <unistd.h>
#include <atomic>
#include <fstream>
#include <mutex>
#include <random>
#include <set>
#include <thread>

namespace opdiff::gate {
namespace {

/// Never the same one twice, since a server that is starting has not yet taken its own.
std::string free_port() {
  static std::mutex mutex;
  static std::set<int> given;
  const std::scoped_lock lock(mutex);
  if (given.size() > 1000) given.clear();
  for (;;) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* any = reinterpret_cast<sockaddr*>(&address);
    const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind(probe.get(), any, size) != 0 || getsockname(probe.get(), any, &size) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot find a free port");
    if (given.insert(address.sin_port).second) return fmt::to_string(ntohs(address.sin_port));
  }
}

auto* http_function() {
  constexpr auto remedy =
      "this opdiff cannot talk to servers; install cpp-httplib, and build again";
  static auto* const function = reinterpret_cast<decltype(&opdiff_http)>(
      module_symbol(find_module("http", remedy), "opdiff_http"));
  return function;
}

}  // namespace

std::string api_key_in(const std::string& variable) {
  if (variable.empty()) return "";
  // What does not look like a variable's name may be the key itself.
  const bool is_name =
      variable.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789") == std::string::npos;
  const char* value = std::getenv(variable.c_str());
  const std::vector<std::string> words = split(value != nullptr ? value : "", " \t\r\n");
  if (words.size() == 1) return words[0];
  throw UsageError(fmt::format("the variable {} {}", is_name ? variable : "for the API key",
                               words.empty() ? "is not set, or is empty" : "holds several words"));
}

struct Server::State {
  ServerSpec spec;
  std::string origin;
  std::string base;  ///< the path before "/v1"
  std::string api_key;
  Secrets secrets;
  Settings facts;
  std::optional<ScratchFolder> scratch;
  std::optional<Child> child;
  std::mutex child_mutex;
  std::atomic<bool> takes_cache_prompt = true;

  void set_url(std::string url) {
    if (url.find_first_of("@?#") != std::string::npos)
      throw UsageError("a URL may hold no password or query; name a variable that has the API key");
    if (url.find("://") == std::string::npos) url.insert(0, "http://");
    const std::size_t end = std::min(url.find('/', url.find("://") + 3), url.size());
    origin = lower_case(url.substr(0, end));
    if (!origin.starts_with("http://") && !origin.starts_with("https://"))
      throw UsageError(fmt::format("the URL '{}' starts with neither http:// nor https://", url));
    base = url.substr(end);
    if (base.ends_with('/')) base.pop_back();
    if (base.ends_with("/v1")) base.resize(base.size() - 3);
  }

  [[nodiscard]] HttpResponse ask(std::string_view path, const std::string& body,
                                 double seconds) const {
    HttpResponse response;
    http_function()({origin, base + std::string(path), body, api_key, seconds}, response);
    return response;
  }

  [[nodiscard]] std::string text_of(const HttpResponse& response) const {
    if (response.status == 0) return response.body;
    return fmt::format("answered with status {}: {}", response.status,
                       shortened(secrets.hidden(response.body), 400));
  }

  [[nodiscard]] std::string end_of_log() const {
    if (!scratch) return "";
    constexpr std::streamoff most = 1 << 16;
    std::ifstream log(scratch->path() / "log", std::ios::ate);
    log.seekg(std::max<std::streamoff>(0, log.tellg() - most));
    const std::string text(std::istreambuf_iterator<char>(log), {});
    return text.empty() ? "" : '\n' + last_lines(secrets.hidden(text));
  }

  /// Waits that long at most.
  std::optional<Ending> ending(double seconds) {
    const std::scoped_lock lock(child_mutex);
    if (child) return child->wait(seconds);
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    return {};
  }

  void start(const std::string& port) {
    if (spec.url.find("{port}") == std::string::npos && ask("/health", "", 2).status != 0)
      throw UsageError(fmt::format("cannot start the server: another one answers at {}", origin));
    Program program = spec.launch;
    for (std::string& word : program.words) word = replaced(word, "{port}", port);
    for (Setting& variable : program.variables)
      variable.value = replaced(variable.value, "{port}", port);
    program.output = program.errors = scratch.emplace().path() / "log";
    child.emplace(program);
  }

  void wait_until_healthy() {
    std::vector<std::string> paths = {"/health", "/readyz", "/v1/models"};
    if (!spec.health.empty()) paths = {spec.health};
    const Stopwatch stopwatch;
    for (;;) {
      const double left = spec.startup_seconds - stopwatch.seconds();
      const HttpResponse response = ask(paths[0], "", std::clamp(left, 0.5, 30.0));
      if (response.status == 200) return;
      if (response.status == 404 && paths.size() > 1) {
        paths.erase(paths.begin());
        continue;
      }
      if (const auto end = ending(std::clamp(stopwatch.seconds() / 10, 0.01, 1.0)))
        throw UsageError("the server " + end->text() + " before it was healthy" + end_of_log());
      if (response.status == 401 || response.status == 403 ||
          stopwatch.seconds() >= spec.startup_seconds) {
        throw UsageError(fmt::format("the server is not healthy after {:.0f} s: {}{}{} {}{}",
                                     stopwatch.seconds(), origin, base, paths[0], text_of(response),
                                     end_of_log()));
      }
    }
  }

  void read_facts() {
    const auto get = [&](const char* path, bool tells_of_the_model) {
      const HttpResponse response = ask(path, "", spec.request_seconds);
      const int status = response.status;
      const bool lacks_it = status == 403 || status == 404 || status == 405 || status == 501;
      // Going on without it would look like a change of model.
      if (status == 0 || (tells_of_the_model && status != 200 && !lacks_it))
        throw UsageError(fmt::format("the server's {} {}", path, text_of(response)));
      return status == 200 ? secrets.hidden(response.body) : "";
    };
    const std::string models = get("/v1/models", true);
    const std::string props = get("/props", models.find("\"llamacpp\"") != std::string::npos);
    facts = read_server_facts(spec.model_name, models, props, get("/version", false));
  }

  [[nodiscard]] std::string fact(std::string_view name) const {
    const Setting* found = find_named(facts, name);
    return found != nullptr ? found->value : "";
  }
};

Server::Server(const ServerSpec& spec) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.spec = spec;
  http_function();
  state.api_key = api_key_in(spec.api_key_variable);
  state.secrets.add(state.api_key);
  state.secrets.add_those_of(spec.launch);
  if (spec.url.empty()) {
    if (!mentions(spec.launch, "{port}"))
      throw UsageError("a server needs a URL, or a command to start it that has {port}");
    state.spec.url = "http://127.0.0.1:{port}";
  }
  const std::string port = spec.launch.words.empty() ? "" : free_port();
  state.set_url(replaced(state.spec.url, "{port}", port));
  if (!spec.launch.words.empty()) state.start(port);
  state.wait_until_healthy();
  state.read_facts();
}

Server::~Server() = default;

Reply Server::send(const ServerRequest& request) const {
  State& state = *state_;
  Additions additions{state.fact("server.model"), state.takes_cache_prompt};
  if (state.fact("server.kind") == "vllm") {
    std::random_device random;
    additions.salt = fmt::format("{:08x}{:08x}", random(), random());
  }
  const std::string body = body_to_send(request, additions);
  const Stopwatch stopwatch;
  const HttpResponse response =
      state.ask(path_of(request.route), body,
                request.seconds > 0 ? request.seconds : state.spec.request_seconds);
  const double seconds = stopwatch.seconds();
  if (response.status == 0) {
    const std::optional<Ending> end = state.ending(0.2);
    throw ServerError("the server " + (end ? end->text() : response.body) + state.end_of_log(),
                      ServerError::State::lost);
  }
  if (response.status / 100 == 4 && additions.cache_prompt &&
      response.body.find("cache_prompt") != std::string::npos) {
    state.takes_cache_prompt = false;
    return send(request);
  }
  if (response.status != 200)
    throw ServerError("the server " + state.text_of(response), ServerError::State::answers);
  try {
    Reply reply = read_reply(request.route, response.body);
    for (Setting& part : reply.content) part.value = state.secrets.hidden(part.value);
    reply.seconds = seconds;
    return reply;
  } catch (const UsageError& error) {
    throw ServerError(fmt::format("the server's answer is of no use: {}\nit {}", error.what(),
                                  state.text_of(response)),
                      ServerError::State::answers);
  }
}

const Settings& Server::facts() const { return state_->facts; }

pid_t Server::id() const { return state_->child ? state_->child->id() : 0; }

bool Server::is_on_this_machine() const {
  const std::string host = state_->origin.substr(state_->origin.find("://") + 3) + ':';
  return state_->child || host.starts_with("127.0.0.1:") || host.starts_with("localhost:") ||
         host.starts_with("[::1]:");
}

}  // namespace opdiff::gate
