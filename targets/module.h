#pragma once

#include <opdiff/targets/target.h>

/// What a module exports. Modules are built together with opdiff, so C++ types may cross.
extern "C" __attribute__((visibility("default"))) void opdiff_add_kernels(
    std::string_view target, std::vector<opdiff::Kernel>& kernels);

namespace opdiff {

/// The kernels of the target "name" or "name:variant", from modules/<name>.so beside the binary
/// that holds this code. Throws `UsageError` with `remedy` if that was not built, and with the
/// loader's reason if it does not load.
std::vector<Kernel> load_module(std::string_view name, std::string_view remedy);

}  // namespace opdiff
