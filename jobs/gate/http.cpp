#include <opdiff/jobs/gate/http.h>

#include <fmt/format.h>
#include <httplib.h>

#include <csignal>
#include <future>

void opdiff_http(const opdiff::gate::HttpRequest& request, opdiff::gate::HttpResponse& response) {
  constexpr std::size_t most_bytes = 1 << 28;
  const std::chrono::duration<double> limit(request.seconds);
  httplib::Client client(request.origin);
  const auto later = static_cast<time_t>(request.seconds) + 2;
  client.set_connection_timeout(std::min<time_t>(later, 10));
  client.set_read_timeout(later);
  client.set_write_timeout(later);
  client.set_tcp_nodelay(true);
  if (!request.api_key.empty()) client.set_bearer_token_auth(request.api_key);

  std::string body;
  httplib::Request sent;
  sent.method = request.body.empty() ? "GET" : "POST";
  sent.path = request.path;
  sent.body = request.body;
  if (!request.body.empty()) sent.set_header("Content-Type", "application/json");
  sent.content_receiver = [&](const char* bytes, std::size_t size, std::uint64_t, std::uint64_t) {
    return body.append(bytes, size).size() <= most_bytes;
  };
  // The library's timeouts start anew with each byte, so a second thread keeps the time.
  auto exchange = std::async(std::launch::async, [&] {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    return client.send(sent);
  });
  if (exchange.wait_for(limit) == std::future_status::timeout) {
    while (exchange.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout)
      client.stop();
    response = {0, fmt::format("timed out after {:g} s", request.seconds)};
  } else if (const httplib::Result result = exchange.get()) {
    response = {result->status, std::move(body)};
  } else if (body.size() > most_bytes) {
    response = {0, "answered with more than the limit of 256 MiB"};
  } else {
    response = {0, fmt::format("gave no answer ({} error)", httplib::to_string(result.error()))};
  }
}
