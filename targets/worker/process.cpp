#include <opdiff/targets/worker/process.h>

#include <opdiff/core/child.h>
#include <opdiff/core/keeper.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>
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

/// Loading may import a framework, or compile an extension.
constexpr double seconds_to_start = 600;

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

}  // namespace

json Process::start() {
  if (command_.exclusive) {
    static std::weak_ptr<Process> holder;
    // Two kernels can be timed in turn only if both stay.
    if (const auto other = holder.lock(); other && other->timer_.expired()) other->stop();
    holder = weak_from_this();
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  const timeval tick{0, 100000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(ends[0], SOL_SOCKET, option, &tick, sizeof tick);
  std::vector<std::string> environment = environment_with(command_.library_folders);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], worker_socket);
  // What a library prints must not end up inside a report on standard output.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  // Ctrl-C is for opdiff; a worker that died of it would pass for a kernel that crashed.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawnp(&id_, command_.words[0].c_str(), &actions, &attributes,
                   pointers_to(command_.words).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw std::system_error(error, std::generic_category(), command_.words[0]);
  }
  socket_ = ends[0];
  return exchange(seconds_to_start, [&](const Channel& channel) {
    channel.send_bytes(command_.payload);
    return channel.receive();
  })["kernels"];
}

void Process::start_if_stopped() {
  if (socket_ < 0) start();
}

json Process::ask(const json& question) {
  start_if_stopped();
  return exchange(seconds_to_start, [&](const Channel& channel) {
    channel.send(question);
    return channel.receive();
  });
}

json Process::send(json request, const Call& call, double seconds) {
  start_if_stopped();
  const Storages storages = storages_of(call.inputs, call.outputs);
  request.update(describe(call, storages));
  return exchange(seconds, [&](const Channel& channel) {
    channel.send(request);
    channel.send(storages);
    json answer = channel.receive();
    if (answer.contains("details")) channel.receive(storages);
    return answer;
  });
}

Outcome Process::run(std::size_t kernel, const Call& call, double seconds) {
  const json reply = send({{"kernel", kernel}}, call, seconds);
  if (reply.contains("unsupported")) return Unsupported{reply["unsupported"]};
  return Computed{reply["details"]};
}

Timer Process::timer(std::size_t kernel, const Call& call, double seconds) {
  timer_.reset();
  send({{"kernel", kernel}, {"timer", true}}, call, seconds);
  const auto token = std::make_shared<Process*>(this);
  timer_ = token;
  return [=, self = shared_from_this()](Index calls, Cache cache) -> double {
    if (self->timer_.lock() != token) throw std::logic_error("the worker has dropped this timer");
    const json request = {
        {"kernel", kernel}, {"calls", calls}, {"cache", cache}, {"core", sched_getcpu()}};
    return self->exchange(seconds, [&](const Channel& channel) {
      channel.send(request);
      return channel.receive();
    })["seconds"];
  };
}

json Process::exchange(double seconds, const std::function<json(const Channel&)>& talk) {
  json reply;
  try {
    reply = talk(Channel(socket_, seconds, command_.on_wait));
  } catch (const ChannelSilent&) {
    stop(0);
    throw WorkerLost({Kind::crash, fmt::format("hangs: no answer within {:.3g} s", seconds)}, true);
  } catch (const ChannelClosed&) {
    throw WorkerLost({Kind::crash, "its process " + Ending{stop()}.text()}, false);
  } catch (...) {
    stop(0);
    throw;
  }
  if (!reply.contains("error")) return reply;
  const std::string error = reply["error"];
  const bool lives = reply.value("lives", false);
  if (!lives) stop();
  if (reply.contains("absent")) throw TargetAbsent(error);
  if (reply.contains("misuse")) throw RunStopped(UsageError(error));
  if (!reply.contains("kind")) throw std::runtime_error(error);
  const Finding finding{reply["kind"], error, reply["tensor"]};
  if (lives) throw KernelFault(finding);
  throw WorkerLost(finding, false);
}

// A worker exits when its socket closes, and is killed if that takes long.
int Process::stop(int grace_milliseconds) {
  int status = 0;
  if (socket_ < 0) return status;
  timer_.reset();
  close(std::exchange(socket_, -1));
  for (int waited = 0; waitpid(id_, &status, WNOHANG) == 0; ++waited) {
    if (waited == grace_milliseconds) kill(id_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status;
}

}  // namespace opdiff::worker
