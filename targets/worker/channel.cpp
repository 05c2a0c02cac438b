#include <opdiff/targets/worker/channel.h>

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace opdiff::worker {
namespace {

template <class Step>
void transfer(std::size_t size, const Step& step) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = step(done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EAGAIN) throw ChannelSilent();
    if (count <= 0) throw ChannelClosed();
    done += count;
  }
}

}  // namespace

void Channel::write(const void* data, std::size_t size) const {
  transfer(size, [&](std::size_t done) {
    return ::send(socket_, static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
  });
}

void Channel::read(void* data, std::size_t size) const {
  transfer(size, [&](std::size_t done) {
    return ::recv(socket_, static_cast<char*>(data) + done, size - done, 0);
  });
}

void Channel::send(const nlohmann::json& message) const {
  const std::string text = message.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const auto size = static_cast<std::uint32_t>(text.size());
  write(&size, sizeof size);
  write(text.data(), size);
}

nlohmann::json Channel::receive() const {
  std::uint32_t size = 0;
  read(&size, sizeof size);
  std::string text(size, '\0');
  read(text.data(), size);
  return nlohmann::json::parse(text);
}

void Channel::send(const Storages& storages) const {
  for (const auto& storage : storages) write(storage->data(), storage->size());
}

void Channel::receive(const Storages& storages) const {
  for (const auto& storage : storages) read(storage->data(), storage->size());
}

nlohmann::json describe(const Tensors& tensors, const Storages& storages) {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [name, tensor] : tensors) {
    list.push_back({{"name", name},
                    {"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"strides", tensor.strides},
                    {"storage", std::ranges::find(storages, tensor.storage) - storages.begin()},
                    {"offset", tensor.data - tensor.storage->data()}});
  }
  return list;
}

Tensors rebuild(const nlohmann::json& description, const Storages& storages) {
  Tensors tensors;
  for (const nlohmann::json& entry : description) {
    const auto& storage = storages.at(entry["storage"]);
    tensors.assign(entry["name"], {storage->data() + entry["offset"].get<Index>(), entry["dtype"],
                                   entry["shape"], entry["strides"], storage});
  }
  return tensors;
}

}  // namespace opdiff::worker
