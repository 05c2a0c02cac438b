// The socket between opdiff and a worker: JSON messages, each followed by the memory it describes.
#pragma once

#include <opdiff/core/setting.h>
#include <opdiff/core/tensor.h>

#include <nlohmann/json.hpp>

#include <stdexcept>

namespace opdiff {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, name, value)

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
  explicit Channel(int socket) : socket_(socket) {}

  void send(const nlohmann::json& message) const;
  [[nodiscard]] nlohmann::json receive() const;

  void send(const Storages& storages) const;
  void receive(const Storages& storages) const;

 private:
  void write(const void* data, std::size_t size) const;
  void read(void* data, std::size_t size) const;

  int socket_;
};

/// Where each tensor lies in `storages`, and back again.
nlohmann::json describe(const Tensors& tensors, const Storages& storages);
Tensors rebuild(const nlohmann::json& description, const Storages& storages);

}  // namespace worker
}  // namespace opdiff
