#include <opdiff/core/errors.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/worker/channel.h>
#include <opdiff/targets/worker/worker.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

namespace opdiff::worker {
namespace {

using nlohmann::json;

std::vector<std::string> environment_with(std::vector<std::string> library_folders) {
  constexpr std::string_view variable = "LD_LIBRARY_PATH=";
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(variable)) {
      entries.emplace_back(text);
    } else if (text != variable) {
      library_folders.emplace(library_folders.begin(), text.substr(variable.size()));
    }
  }
  entries.push_back(fmt::format("{}{}", variable, fmt::join(library_folders, ":")));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

class Process : public std::enable_shared_from_this<Process> {
 public:
  explicit Process(Launch launch) : launch_(std::move(launch)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  /// The worker's list of kernels.
  json start() {
    if (launch_.exclusive) {
      static std::weak_ptr<Process> holder;
      if (const auto other = holder.lock()) other->stop();
      holder = weak_from_this();
    }
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw std::system_error(errno, std::generic_category(), "socketpair");
    }
    const timeval patience{launch_.patience.count() / 1000, launch_.patience.count() % 1000 * 1000};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(ends[0], SOL_SOCKET, option, &patience, sizeof patience);
    }
    std::vector<std::string> words = {own_folder() / "opdiff-worker", launch_.module,
                                      launch_.target};
    std::vector<std::string> environment = environment_with(launch_.library_folders);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], worker_socket);
    // What a library prints must not end up inside a report on standard output.
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    const int error = posix_spawn(&id_, words[0].c_str(), &actions, nullptr,
                                  pointers_to(words).data(), pointers_to(environment).data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
      close(ends[0]);
      throw std::system_error(error, std::generic_category(), words[0]);
    }
    socket_ = ends[0];
    return exchange([](const Channel& channel) { return channel.receive(); })["kernels"];
  }

  Outcome run(const Case& c, const Tensors& inputs, const Tensors& outputs) {
    if (socket_ < 0) start();
    const Storages storages = storages_of(inputs, outputs);
    json request = {{"case", to_text(c)},
                    {"inputs", describe(inputs, storages)},
                    {"outputs", describe(outputs, storages)}};
    for (const auto& storage : storages) request["sizes"].push_back(storage->size());
    const json reply = exchange([&](const Channel& channel) {
      channel.send(request);
      channel.send(storages);
      json answer = channel.receive();
      if (answer.contains("details")) channel.receive(storages);
      return answer;
    });
    if (reply.contains("unsupported")) return Unsupported{reply["unsupported"]};
    return Computed{reply["details"]};
  }

 private:
  template <class Talk>
  json exchange(const Talk& talk) {
    json reply;
    try {
      reply = talk(Channel(socket_));
    } catch (const ChannelSilent&) {
      stop();
      throw std::runtime_error(fmt::format("no answer within {} s",
                                           static_cast<double>(launch_.patience.count()) / 1000));
    } catch (const ChannelClosed&) {
      const int status = stop();
      throw std::runtime_error(
          WIFSIGNALED(status)
              ? fmt::format("its process died: {}", strsignal(WTERMSIG(status)))
              : fmt::format("its process exited with status {}", WEXITSTATUS(status)));
    }
    if (!reply.contains("error")) return reply;
    stop();
    if (reply.contains("absent")) throw TargetAbsent(reply["error"].get<std::string>());
    throw std::runtime_error(reply["error"].get<std::string>());
  }

  /// The wait status. A worker exits when its socket closes, and is killed if that takes long.
  int stop() {
    int status = 0;
    if (socket_ < 0) return status;
    close(std::exchange(socket_, -1));
    for (int waited = 0; waitpid(id_, &status, WNOHANG) == 0; ++waited) {
      if (waited == 2000) kill(id_, SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return status;
  }

  Launch launch_;
  pid_t id_ = 0;
  int socket_ = -1;
};

}  // namespace

std::vector<Kernel> load_in_worker(const Launch& launch) {
  const auto process = std::make_shared<Process>(launch);
  const json list = process->start();
  std::vector<Kernel> kernels;
  for (const json& entry : list) {
    const auto claims = [all = entry["claims"]](const Path& path) {
      Sweep sweep;
      for (const json& range : all[std::string(path.name)]) {
        sweep.push_back({range["name"], range["values"], range["multiple_of"]});
      }
      return sweep;
    };
    kernels.push_back({.op = entry["op"],
                       .paths = entry["paths"],
                       .claims = claims,
                       .run = std::bind_front(&Process::run, process),
                       .deterministic = entry["deterministic"],
                       .max_shapes = entry["max_shapes"],
                       .identity = entry["identity"]});
  }
  return kernels;
}

}  // namespace opdiff::worker
