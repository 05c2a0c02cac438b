#include <opdiff/targets/worker/channel.h>

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

namespace opdiff {

using nlohmann::json;

void to_json(json& list, const Argument& argument) {
  list = {argument.name, argument.is_size, argument.value.index()};
  std::visit(
      [&]<class Type>(const Type& held) {
        if constexpr (!std::is_same_v<Type, std::monostate>) list.push_back(held);
      },
      argument.value);
}

void from_json(const json& list, Argument& argument) {
  const std::array<Value, std::variant_size_v<Value>> kinds = {Value(), false,         Index{0},
                                                               0.0,     std::string(), DType::fp64};
  argument = {list[0], kinds.at(list[2]), list[1]};
  std::visit(
      [&]<class Type>(Type& held) {
        if constexpr (!std::is_same_v<Type, std::monostate>) list[3].get_to(held);
      },
      argument.value);
}

namespace worker {
namespace {

json describe(const Tensors& tensors, const Storages& storages) {
  json list = json::array();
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

Tensors rebuild_tensors(const json& description, const Storages& storages) {
  Tensors tensors;
  for (const json& entry : description) {
    const auto& storage = storages.at(entry["storage"]);
    tensors.assign(entry["name"], {storage->data() + entry["offset"].get<Index>(), entry["dtype"],
                                   entry["shape"], entry["strides"], storage});
  }
  return tensors;
}

}  // namespace

void Channel::transfer(std::size_t size, const std::function<Index(std::size_t)>& step) const {
  for (std::size_t done = 0; done < size;) {
    const Index count = step(done);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) {
      if (on_wait_) on_wait_();
      if (stopwatch_.seconds() > seconds_) throw ChannelSilent();
      continue;
    }
    if (count <= 0) throw ChannelClosed();
    done += count;
  }
}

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

void Channel::send_bytes(std::string_view bytes) const {
  const std::uint64_t size = bytes.size();
  write(&size, sizeof size);
  write(bytes.data(), size);
}

std::string Channel::receive_bytes() const {
  std::uint64_t size = 0;
  read(&size, sizeof size);
  std::string bytes(size, '\0');
  read(bytes.data(), size);
  return bytes;
}

void Channel::send(const json& message) const {
  send_bytes(message.dump(-1, ' ', false, json::error_handler_t::replace));
}

json Channel::receive() const { return json::parse(receive_bytes()); }

void Channel::send(const Storages& storages) const {
  for (const auto& storage : storages) {
    for (const auto& [offset, size] : storage->extents()) write(storage->data() + offset, size);
  }
}

void Channel::receive(const Storages& storages) const {
  for (const auto& storage : storages) {
    for (const auto& [offset, size] : storage->extents()) read(storage->data() + offset, size);
  }
}

json describe(const Call& call, const Storages& storages) {
  json description = {{"case", to_text(call.c)},
                      {"arguments", call.all},
                      {"inputs", describe(call.inputs, storages)},
                      {"outputs", describe(call.outputs, storages)},
                      {"optional_inputs", call.optional_inputs},
                      {"in_place", call.in_place},
                      {"alignment", call.alignment},
                      {"framework", call.framework},
                      {"device", call.device}};
  for (const auto& storage : storages) {
    json& entry = description["storages"].emplace_back(json{{"size", storage->size()}});
    for (const auto& [offset, size] : storage->extents())
      entry["extents"].push_back({offset, size});
  }
  return description;
}

Call rebuild(const json& description, Storages& storages) {
  for (const json& entry : description["storages"]) {
    const std::size_t size = entry["size"];
    std::vector<Storage::Extent> extents;
    for (const json& extent : entry["extents"]) extents.push_back({extent[0], extent[1]});
    storages.push_back(extents[0].size < size ? std::make_shared<Storage>(size, extents)
                                              : std::make_shared<Storage>(size));
  }
  return {{description["arguments"]},
          parse_case(description["case"].get<std::string>()),
          rebuild_tensors(description["inputs"], storages),
          rebuild_tensors(description["outputs"], storages),
          description["optional_inputs"],
          description["in_place"],
          description["alignment"],
          description["framework"],
          description["device"]};
}

void die_saying(Kind kind, const char* message, const char* tensor) {
  // Several of a kernel's threads may fault together.
  static std::atomic_flag spoken;
  while (spoken.test_and_set()) pause();
  struct {
    std::uint64_t size;
    std::array<char, 512> text;
  } last{};
  last.size = fmt::format_to_n(last.text.data(), last.text.size(),
                               R"({{"error": "{:.256}", "kind": {}, "tensor": "{:.64}"}})", message,
                               static_cast<int>(kind), tensor)
                  .size;
  ::send(worker_socket, &last, sizeof last.size + last.size, MSG_NOSIGNAL);
  _exit(1);
}

}  // namespace worker
}  // namespace opdiff
