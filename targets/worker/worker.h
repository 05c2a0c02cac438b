// Runs kernels in another process, so that a crash, a hang or a CUDA context that has faulted costs
// one case. After any of those the call throws, and the next one starts a new worker.
#pragma once

#include <opdiff/targets/own/call.h>

#include <chrono>
#include <filesystem>

namespace opdiff::worker {

/// How to start a worker.
struct Command {
  std::vector<std::string> words;
  std::vector<std::string> library_folders;  ///< searched after LD_LIBRARY_PATH
  std::string payload;                       ///< for the worker's loader
  std::function<void()> on_wait;             ///< called ten times a second; may be empty
  /// Such workers run one at a time, since a GPU may admit one process only.
  bool exclusive = false;
};

/// One of opdiff's own modules.
struct Launch {
  std::filesystem::path module;
  std::string target;
  std::vector<std::string> library_folders;
  std::chrono::milliseconds patience = std::chrono::minutes(5);  ///< for one call
  bool exclusive = false;
};

/// Throws `TargetAbsent` if the module does not load.
std::vector<Kernel> load_in_worker(const Launch& launch);

/// A user's kernels, each with `prepare` in place of `run`.
std::vector<OwnKernel> own_kernels(const Command& command);

/// The worker's side of those two. They return when opdiff has gone, or the process is spoilt.
void serve_module(const std::filesystem::path& module, const std::string& target);
void serve_own(const std::function<std::vector<OwnKernel>(const std::string& payload)>& load);

}  // namespace opdiff::worker
