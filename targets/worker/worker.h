// Runs a module's kernels in another process. A CUDA context that has faulted cannot be used again
// until its process ends, so that is the only way for such a fault to cost one case.
#pragma once

#include <opdiff/targets/target.h>

#include <chrono>
#include <filesystem>

namespace opdiff::worker {

struct Launch {
  std::filesystem::path module;
  std::string target;
  std::vector<std::string> library_folders;                      ///< searched after LD_LIBRARY_PATH
  std::chrono::milliseconds patience = std::chrono::minutes(5);  ///< for one call
  /// Such workers run one at a time, since a GPU may admit one process only.
  bool exclusive = false;
};

/// Starts a worker, and gives kernels that call into it. After an error, a death or a silence they
/// throw, and the next call starts a new worker. Throws `TargetAbsent` if the module does not load.
std::vector<Kernel> load_in_worker(const Launch& launch);

/// The worker's side. Returns when opdiff has gone, or after a kernel's error.
void serve(const std::filesystem::path& module, const std::string& target);

}  // namespace opdiff::worker
