// Runs a command for opdiff, and ends every process that descends from it once the command has
// ended or opdiff has gone. Orphans become its children, so not even a daemon gets away.
#include "keeper.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace opdiff {
namespace {

void tell(int number) { send(keeper_socket, &number, sizeof number, MSG_NOSIGNAL); }

[[noreturn]] void give_up(int error, int culprit) {
  tell(-error);
  tell(culprit);
  std::_Exit(2);
}

void signal_children(int number) {
  DIR* processes = opendir("/proc");
  if (processes == nullptr) return;
  while (const dirent* entry = readdir(processes)) {
    const auto id = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    siginfo_t unused{};
    // Only a child can be waited for, and one that has not been keeps its id.
    if (id > 0 && waitid(P_PID, id, &unused, WEXITED | WNOHANG | WNOWAIT) == 0) kill(id, number);
  }
  closedir(processes);
}

void end_all(pid_t group) {
  constexpr int grace_milliseconds = 1000;
  for (int waited = 0;; ++waited) {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (reaped < 0) return;
    if (waited == 0) kill(-group, SIGTERM);
    if (waited == 20) signal_children(SIGTERM);
    if (waited >= grace_milliseconds) signal_children(SIGKILL);
    poll(nullptr, 0, 1);
  }
}

pid_t start(char** argv) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int file = -1;
  for (int stream = 0; stream < 3; ++stream) {
    const char* name = argv[stream + 1];
    const int mode = stream == 0 ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC | O_APPEND;
    file = *name == '\0' && stream > 0 ? STDERR_FILENO : open(name, mode | O_CLOEXEC, 0666);
    if (file < 0) give_up(errno, stream + 1);
    posix_spawn_file_actions_adddup2(&actions, file, stream);
  }
  if (*argv[4] != '\0' && chdir(argv[4]) != 0) give_up(errno, 4);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  pid_t id = 0;
  char** command = argv + keeper_command;
  if (const int error = posix_spawnp(&id, *command, &actions, &attributes, command, environ);
      error != 0)
    give_up(error, keeper_command);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return id;
}

int keep(char** argv) {
  // What is sent to opdiff's group, as by Ctrl-C or a CI runner, must leave this one to clean up.
  setsid();
  closefrom(keeper_socket + 1);
  fcntl(keeper_socket, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::array<pollfd, 2> events = {
      {{keeper_socket, POLLIN, 0}, {signalfd(-1, &signals, SFD_CLOEXEC), POLLIN, 0}}};
  const pid_t command = start(argv);
  tell(command);
  int status = SIGTERM;
  for (bool runs = true; runs;) {
    signalfd_siginfo event{};
    if (poll(events.data(), events.size(), -1) < 0) continue;
    runs = events[0].revents == 0 && read(events[1].fd, &event, sizeof event) > 0 &&
           event.ssi_signo == SIGCHLD;
    for (int own = 0, id = 0; runs && (id = waitpid(-1, &own, WNOHANG)) > 0; runs = id != command) {
      if (id == command) status = own;
    }
  }
  end_all(command);
  tell(status);
  return 0;
}

}  // namespace
}  // namespace opdiff

int main(int argc, char** argv) {
  if (argc > opdiff::keeper_command) return opdiff::keep(argv);
  std::fputs("opdiff-keeper: opdiff starts this program itself\n", stderr);
  return 2;
}
