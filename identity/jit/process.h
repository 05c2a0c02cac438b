// What /proc says of another process. All is empty, or 0, for one that has gone.
#pragma once

#include <opdiff/core/setting.h>

#include <sys/types.h>

#include <filesystem>
#include <set>

namespace opdiff::jit {

/// Where one of its links leads, such as "exe" or "cwd".
std::filesystem::path link_of(pid_t id, const std::string& name);
std::vector<std::string> arguments_of(pid_t id);
pid_t process_of_thread(pid_t thread);
pid_t parent_of(pid_t id);

/// Where process ids mean what they mean here: this boot, and this namespace.
std::string own_system();
/// With the id, it tells a process from a later one.
std::string start_of(pid_t id);

/// The variables that choose or steer a compiler, as they were when its program started.
Settings compiler_variables(pid_t id);
/// Empty if there is none.
std::string value_of(const Settings& settings, std::string_view name);

/// One run of nvcc.
struct Invocation {
  std::filesystem::path program;
  std::vector<std::string> arguments;
  Settings variables;
};

/// What the audit has seen of one of the command's processes.
struct Process {
  /// The last that it or a descendant ran. DeepJIT and DeepGEMM start by asking for the version,
  /// which shows the compiler that they found, and variables that were set inside Python. Until
  /// then there is no program, and the variables are the process's own.
  Invocation nvcc;
  std::set<std::string> sources;  ///< the headers and Python files that it opened
};

}  // namespace opdiff::jit
