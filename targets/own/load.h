// Users' kernels in files, which run in a worker.
#pragma once

#include <opdiff/targets/own/call.h>

namespace opdiff {

/// Whether a target's name is FILE.so or FILE.py:FUNCTION.
bool names_a_file(std::string_view target);

/// Throws `UsageError`, naming the file and the cause.
std::vector<OwnKernel> load_file(const std::string& target);

/// The kernel in a Python worker. `payload` is the function, pickled; `on_wait` may throw
/// `RunStopped`.
OwnKernel isolated(OwnKernel kernel, const std::string& python, const std::string& payload,
                   const std::function<void()>& on_wait);

}  // namespace opdiff
