#include <opdiff/identity/jit/watch.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/keeper.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/identity/jit/process.h>

#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>
#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <set>

namespace opdiff::jit {
namespace {

namespace fs = std::filesystem;

enum class Action : std::uint8_t { open, touch, rename };

struct SystemCall {
  std::uint32_t number;
  Action action;
  bool takes_folders;  ///< a descriptor before each path
};

struct Registers {
  std::array<std::uint64_t, 4> arguments;
  std::int64_t result;
};

constexpr std::array system_calls = {
#ifdef __x86_64__
    SystemCall{SYS_open, Action::open, false},
    SystemCall{SYS_rename, Action::rename, false},
#endif
    SystemCall{SYS_openat, Action::open, true},
    SystemCall{SYS_utimensat, Action::touch, true},
    SystemCall{SYS_renameat, Action::rename, true},
    SystemCall{SYS_renameat2, Action::rename, true}};

Registers registers_of(pid_t thread) {
  user_regs_struct all{};
  iovec place{&all, sizeof all};
  ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &place);
#ifdef __x86_64__
  return {{all.rdi, all.rsi, all.rdx, all.r10}, static_cast<std::int64_t>(all.rax)};
#else
  return {{all.regs[0], all.regs[1], all.regs[2], all.regs[3]},
          static_cast<std::int64_t>(all.regs[0])};
#endif
}

unsigned long message_of(pid_t thread) {
  unsigned long message = 0;
  ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &message);
  return message;
}

fs::path name_at(pid_t thread, std::uint64_t address) {
  constexpr std::size_t page = 4096;
  std::string text;
  // A page at a time, since the next one may not be mapped.
  for (int i = 0; i < 2 && text.find('\0') == std::string::npos; ++i) {
    const std::size_t start = text.size();
    text.resize(start + page - (address + start) % page);
    const iovec own{&text[start], text.size() - start};
    const iovec other{std::bit_cast<void*>(address + start), own.iov_len};
    process_vm_readv(thread, &own, 1, &other, 1, 0);
  }
  return text.substr(0, text.find('\0'));
}

/// Stops at `system_calls` alone, and gives the tracer the call's place in that list.
std::vector<sock_filter> make_filter() {
  std::vector<sock_filter> filter = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (std::uint32_t i = 0; i < system_calls.size(); ++i) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_calls[i].number, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | i));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  return filter;
}

volatile std::sig_atomic_t interrupted = 0;
volatile std::sig_atomic_t to_pass_on = 0;

void note_signal(int number, siginfo_t* origin, void* /*context*/) {
  if (number == SIGALRM) return;
  interrupted = 1;
  // A terminal has sent it to the command as well.
  if (origin->si_code != SI_KERNEL) to_pass_on = number;
}

class Tracer {
 public:
  explicit Tracer(Watcher& watcher) : watcher_(watcher) {
    struct sigaction action{};
    action.sa_sigaction = note_signal;
    action.sa_flags = SA_SIGINFO;
    interrupted = 0;
    to_pass_on = 0;
    for (auto& [number, old] : old_actions_) sigaction(number, &action, &old);
  }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() {
    alarm(0);
    for (const auto& [number, old] : old_actions_) sigaction(number, &old, nullptr);
  }

  /// Until the last of its processes has gone.
  Watched follow(pid_t command) {
    Watched watched;
    Stopwatch since_tick;
    std::optional<int> ticks_after_end;
    while (true) {
      int status = 0;
      alarm(1);
      const pid_t thread = waitpid(-1, &status, __WALL | __WNOTHREAD);
      if (thread < 0 && errno != EINTR) break;
      alarm(0);
      if (to_pass_on != 0 && !ticks_after_end) kill(command, to_pass_on);
      to_pass_on = 0;
      if (thread > 0 && WIFSTOPPED(status)) {
        resume(thread, status);
      } else if (thread > 0) {
        threads_.erase(thread);
        pending_.erase(thread);
        watcher_.ended(thread);
        if (thread == command && !ticks_after_end) {
          watched.ending.status = status;
          ticks_after_end = 0;
          since_tick = {};
        }
      }
      if (since_tick.seconds() < 1) continue;
      watcher_.each_second();
      since_tick = {};
      // Helpers get two seconds to end by themselves. Without a tracer they could open no file.
      if (ticks_after_end && ++*ticks_after_end >= 2) {
        watched.left_processes = true;
        for (const pid_t left : threads_) kill(left, *ticks_after_end < 4 ? SIGTERM : SIGKILL);
      }
    }
    watched.was_interrupted = interrupted != 0;
    return watched;
  }

 private:
  struct Pending {
    Action action;
    fs::path file;
    fs::path from;
  };

  void resume(pid_t thread, int status) {
    threads_.insert(thread);
    const int event = status >> 16;
    const long number = WSTOPSIG(status);
    const bool has_returned = number == (SIGTRAP | 0x80);
    if (event == PTRACE_EVENT_STOP && number != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
      return;
    }
    if (event == PTRACE_EVENT_SECCOMP) enter(thread);
    if (event == PTRACE_EVENT_EXEC) {
      if (const auto former = static_cast<pid_t>(message_of(thread)); former != thread)
        threads_.erase(former);
      watcher_.started(thread);
    }
    if (has_returned) leave(thread);
    ptrace(pending_.contains(thread) ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr,
           event != 0 || has_returned ? 0L : number);
  }

  void enter(pid_t thread) {
    // The command may have filters of its own.
    const SystemCall& call = system_calls[message_of(thread) % system_calls.size()];
    const auto arguments = registers_of(thread).arguments;
    const auto name = [&](int i) {
      return name_at(thread, arguments[call.takes_folders ? 2 * i + 1 : i]);
    };
    const auto place = [&](std::size_t i, const fs::path& path) {
      const int folder = call.takes_folders ? static_cast<int>(arguments[2 * i]) : AT_FDCWD;
      if (path.is_absolute()) return path;
      return link_of(thread, folder == AT_FDCWD ? "cwd" : fmt::format("fd/{}", folder)) / path;
    };
    const fs::path first = name(0);
    if (call.action == Action::rename) {
      pending_[thread] = {call.action, place(1, name(1)), place(0, first)};
    } else if (watcher_.cares_for(first)) {
      pending_[thread] = {call.action, place(0, first)};
    }
  }

  void leave(pid_t thread) {
    const auto node = pending_.extract(thread);
    if (node.empty() || registers_of(thread).result < 0) return;
    const auto& [action, file, from] = node.mapped();
    const pid_t process = process_of_thread(thread);
    if (action == Action::open) watcher_.opened(process, file);
    if (action == Action::touch) watcher_.touched(process, file);
    if (action == Action::rename) watcher_.renamed(process, from, file);
  }

  Watcher& watcher_;
  std::set<pid_t> threads_;
  std::map<pid_t, Pending> pending_;
  std::map<int, struct sigaction> old_actions_ = {{SIGINT, {}}, {SIGTERM, {}}, {SIGALRM, {}}};
};

/// In the new process. Sends errno if it cannot run the command, negated if the filter is why.
[[noreturn]] void become(char** command, int output, int socket, const sock_fprog& filter) {
  int error = 0;
  if (read(socket, &error, sizeof error) > 0) {
    dup2(output, STDOUT_FILENO);
    const bool is_filtered = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                             prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    if (is_filtered) execvp(*command, command);
    error = is_filtered ? errno : -errno;
    send(socket, &error, sizeof error, MSG_NOSIGNAL);
  }
  _exit(127);
}

}  // namespace

Watched watch(std::vector<std::string> command, int output, Watcher& watcher) {
  std::vector<sock_filter> filter = make_filter();
  std::vector<char*> words = pointers_to(command);
  std::array<int, 2> ends{};
  const pid_t id =
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? fork() : -1;
  if (id < 0) throw std::system_error(errno, std::generic_category(), "fork");
  close(ends[id == 0 ? 0 : 1]);
  if (id == 0)
    become(words.data(), output, ends[1],
           {static_cast<std::uint16_t>(filter.size()), filter.data()});

  constexpr long options = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD |
                           PTRACE_O_TRACEEXEC | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                           PTRACE_O_TRACECLONE;
  int error = ptrace(PTRACE_SEIZE, id, nullptr, options) == 0 ? 0 : -errno;
  if (error == 0) send(ends[0], &error, sizeof error, MSG_NOSIGNAL);
  shutdown(ends[0], SHUT_WR);
  const Watched watched = Tracer(watcher).follow(id);
  recv(ends[0], &error, sizeof error, MSG_DONTWAIT);
  close(ends[0]);
  if (error > 0)
    throw UsageError(fmt::format("cannot run '{}': {}", command[0], std::strerror(error)));
  if (error < 0) {
    throw UsageError(fmt::format("cannot watch '{}', which takes ptrace and seccomp: {}",
                                 command[0], std::strerror(-error)));
  }
  return watched;
}

}  // namespace opdiff::jit
