// Starts a GPU module. This part is in opdiff itself, and needs no CUDA to build.
#pragma once

#include <opdiff/targets/target.h>

#include <filesystem>

namespace opdiff::cuda {

/// Where NVIDIA's libraries may be: a toolkit's folders, then those of pip's nvidia-* wheels.
std::vector<std::string> library_folders();

/// The module's kernels, in a worker process. Throws `TargetAbsent` if there is no GPU to run them.
std::vector<Kernel> load_on_gpu(const std::filesystem::path& module, std::string_view target);

}  // namespace opdiff::cuda
