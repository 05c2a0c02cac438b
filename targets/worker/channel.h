// The socket between opdiff and a worker: JSON messages, each followed by the memory it describes.
#pragma once

#include <opdiff/core/stopwatch.h>
#include <opdiff/targets/own/call.h>

#include <nlohmann/json.hpp>

#include <limits>
#include <stdexcept>

namespace opdiff {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, name, values, multiple_of)
void to_json(nlohmann::json& list, const Argument& argument);
void from_json(const nlohmann::json& list, Argument& argument);

namespace worker {

/// The descriptor on which a worker finds its socket.
constexpr int worker_socket = 3;

struct ChannelClosed : std::runtime_error {
  ChannelClosed() : std::runtime_error("the other end has gone") {}
};
struct ChannelSilent : std::runtime_error {
  ChannelSilent() : std::runtime_error("the other end does not answer") {}
};

/// Every call throws one of those two if it cannot finish.
class Channel {
 public:
  /// Whenever the socket's own timeout passes, `on_wait` is called, until `seconds` are over.
  explicit Channel(int socket, double seconds = std::numeric_limits<double>::infinity(),
                   std::function<void()> on_wait = {})
      : socket_(socket), seconds_(seconds), on_wait_(std::move(on_wait)) {}

  void send_bytes(std::string_view bytes) const;
  [[nodiscard]] std::string receive_bytes() const;

  void send(const nlohmann::json& message) const;
  [[nodiscard]] nlohmann::json receive() const;

  void send(const Storages& storages) const;
  void receive(const Storages& storages) const;

 private:
  void transfer(std::size_t size, const std::function<Index(std::size_t done)>& step) const;
  void write(const void* data, std::size_t size) const;
  void read(void* data, std::size_t size) const;

  int socket_;
  double seconds_;
  std::function<void()> on_wait_;
  Stopwatch stopwatch_;
};

/// A call, with where each tensor lies in `storages`; and back again, with new storages.
nlohmann::json describe(const Call& call, const Storages& storages);
Call rebuild(const nlohmann::json& description, Storages& storages);

/// Sends a finding and ends the worker. Safe in a signal handler. The texts must need no escaping.
[[noreturn]] void die_saying(Kind kind, const char* message, const char* tensor);

}  // namespace worker
}  // namespace opdiff
