#include <opdiff/core/child.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/errors.h>
#include <opdiff/core/keeper.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/stopwatch.h>

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <poll.h>
#include <spawn.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

namespace opdiff {
namespace {

/// A file with no name, which nothing has to remove.
class MemoryFile {
 public:
  MemoryFile() {
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  [[nodiscard]] std::string path() const {
    return fmt::format("/proc/{}/fd/{}", getpid(), descriptor_);
  }
  [[nodiscard]] std::size_t size() const { return std::filesystem::file_size(path()); }

 private:
  int descriptor_ = memfd_create("opdiff", MFD_CLOEXEC);
};

std::vector<std::string> own_variables;

std::optional<int> receive(int socket) {
  int number = 0;
  ssize_t size = 0;
  while ((size = recv(socket, &number, sizeof number, MSG_WAITALL)) < 0 && errno == EINTR) {
  }
  return size == sizeof number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string Ending::text() const {
  if (timed_out) return "timed out";
  return WIFSIGNALED(status) ? fmt::format("died: {}", strsignal(WTERMSIG(status)))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

Child::Child(const Program& program) {
  if (program.words.empty()) throw UsageError("a command needs a program's name");
  std::vector<std::string> words = {own_folder() / "opdiff-keeper", program.input, program.output,
                                    program.errors, program.folder};
  words.insert(words.end(), program.words.begin(), program.words.end());
  std::vector<std::string> variables;
  for (const auto& [name, value] : program.variables)
    variables.push_back(fmt::format("{}={}", name, value));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (!contains(program.variables, name, &Setting::name) && !contains(own_variables, name))
      variables.emplace_back(*entry);
  }

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], keeper_socket);
  const int error = posix_spawn(&keeper_, words[0].c_str(), &actions, nullptr,
                                pointers_to(words).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw UsageError(fmt::format("cannot run '{}': {}", words[0], std::strerror(error)));
  }
  socket_ = ends[0];
  id_ = receive(socket_).value_or(-ECHILD);
  if (id_ > 0) return;
  const int culprit = receive(socket_).value_or(0);
  stop();
  throw UsageError(fmt::format("cannot {} '{}': {}", culprit == keeper_command ? "run" : "use",
                               words.at(culprit), std::strerror(-id_)));
}

std::optional<Ending> Child::wait(double seconds) {
  const Stopwatch stopwatch;
  while (!ending_) {
    pollfd socket{socket_, POLLIN, 0};
    const double left = std::clamp(seconds - stopwatch.seconds(), 0.0, 3600.0);
    if (poll(&socket, 1, static_cast<int>(std::ceil(left * 1000))) > 0) {
      ending_ = Ending{receive(socket_).value_or(SIGKILL)};
      stop();
    } else if (stopwatch.seconds() >= seconds) {
      break;
    }
  }
  return ending_;
}

void Child::stop() {
  if (socket_ < 0) return;
  if (!ending_) ending_ = Ending{SIGTERM};
  close(std::exchange(socket_, -1));
  while (waitpid(keeper_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void set_for_opdiff_alone(const char* name, const char* value) {
  if (std::getenv(name) == nullptr) setenv(own_variables.emplace_back(name).c_str(), value, 0);
}

Captured run_program(Program program, double seconds, std::size_t most_bytes) {
  const MemoryFile output;
  const MemoryFile errors;
  program.output = output.path();
  program.errors = errors.path();
  const Stopwatch stopwatch;
  Child child(program);
  std::optional<Ending> ending;
  while (!ending) {
    ending = child.wait(std::min(0.02, seconds - stopwatch.seconds()));
    if (!ending && stopwatch.seconds() >= seconds) ending = Ending{.timed_out = true};
    if (std::max(output.size(), errors.size()) > most_bytes) {
      throw UsageError(fmt::format("'{}' wrote more than the limit of {:g} MiB", program.words[0],
                                   static_cast<double>(most_bytes) * 0x1p-20));
    }
  }
  child.stop();
  constexpr std::size_t any_size = std::numeric_limits<std::size_t>::max();
  return {*ending, read_file(output.path(), any_size), read_file(errors.path(), any_size)};
}

}  // namespace opdiff
