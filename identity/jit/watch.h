// Runs a command under ptrace, and tells what its processes do with files. Unlike a watch on a
// folder, this needs no list of caches, and cannot take another program's work for the command's.
#pragma once

#include <opdiff/core/child.h>

namespace opdiff::jit {

/// Each call is about something that succeeded. The command waits until it returns.
class Watcher {
 public:
  virtual ~Watcher() = default;

  /// Whether to report on a file with this name.
  [[nodiscard]] virtual bool cares_for(const std::filesystem::path& name) const = 0;

  virtual void opened(pid_t process, const std::filesystem::path& file) = 0;
  /// Its times were set.
  virtual void touched(pid_t process, const std::filesystem::path& file) = 0;
  virtual void renamed(pid_t process, const std::filesystem::path& from,
                       const std::filesystem::path& to) = 0;
  /// It has begun to run another program.
  virtual void started(pid_t process) = 0;
  virtual void ended(pid_t process) = 0;
  virtual void each_second() = 0;
};

struct Watched {
  Ending ending;
  bool was_interrupted = false;  ///< by SIGINT or SIGTERM, which the command gets in opdiff's place
  bool left_processes = false;   ///< which had to be ended
};

/// The command has opdiff's standard input and error, and the descriptor `output`. Throws
/// `UsageError` if it cannot be started or traced. The calling thread must have no other children.
Watched watch(std::vector<std::string> command, int output, Watcher& watcher);

}  // namespace opdiff::jit
