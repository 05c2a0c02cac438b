// Other programs, run so that neither they nor anything that they start can outlive their use: not
// after a timeout, and not if opdiff is killed.
#pragma once

#include <opdiff/core/setting.h>

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <limits>
#include <optional>
#include <string_view>

namespace opdiff {

struct Program {
  std::vector<std::string> words;  ///< no shell reads them; the first is looked up on the PATH
  std::filesystem::path folder;    ///< to run in; empty for the current one
  Settings variables;              ///< besides opdiff's own
  std::filesystem::path input = "/dev/null";
  /// Files for its standard output and error, which may be the same. Empty for opdiff's standard
  /// error.
  std::filesystem::path output;
  std::filesystem::path errors;
};

struct Ending {
  int status = 0;  ///< as waitpid gives it
  bool timed_out = false;

  [[nodiscard]] bool succeeded() const { return status == 0 && !timed_out; }
  /// Such as "exited with status 3", "died: Segmentation fault" or "timed out".
  [[nodiscard]] std::string text() const;
};

class Child {
 public:
  /// Throws `UsageError`, with the cause, if it cannot be started.
  explicit Child(const Program& program);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { stop(); }

  [[nodiscard]] pid_t id() const { return id_; }

  /// Empty if it still runs after that long. Once it has ended, so has all that it started.
  std::optional<Ending> wait(double seconds);
  /// Sends SIGTERM to all of its processes, and SIGKILL to those that are left after a second.
  void stop();

 private:
  pid_t keeper_ = 0;
  pid_t id_ = 0;
  int socket_ = -1;
  std::optional<Ending> ending_;
};

/// Sets a variable, unless the user has. opdiff's workers see it, and a `Child` does not.
void set_for_opdiff_alone(const char* name, const char* value);

struct Captured {
  Ending ending;
  std::string output;
  std::string errors;
};

/// Runs it to its end, or for that long, and keeps both streams. Throws `UsageError` if it cannot
/// be started, or writes more than `most_bytes` to one of them.
Captured run_program(Program program, double seconds, std::size_t most_bytes = 1 << 28);

}  // namespace opdiff
