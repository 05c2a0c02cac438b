#pragma once

#include <opdiff/targets/own/call.h>

#include <filesystem>

namespace opdiff::plugin {

/// The kernels of a plugin, in this process. Throws `UsageError` with the cause.
std::vector<OwnKernel> load(const std::filesystem::path& file);

}  // namespace opdiff::plugin
