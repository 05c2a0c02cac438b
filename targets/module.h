#pragma once

#include <opdiff/core/disk.h>
#include <opdiff/targets/target.h>

#include <filesystem>

/// What a module exports. Modules are built together with opdiff, so C++ types may cross.
extern "C" __attribute__((visibility("default"))) void opdiff_add_kernels(
    std::string_view target, std::vector<opdiff::Kernel>& kernels);

namespace opdiff {

/// The module of the target "name" or "name:variant": modules/<name>.so beside libopdiff.so. Throws
/// `TargetAbsent` with `remedy` if it was not built.
std::filesystem::path find_module(std::string_view target, std::string_view remedy);

/// A symbol of a module, which stays loaded. Throws `TargetAbsent` with the loader's reason.
void* module_symbol(const std::filesystem::path& file, const char* name);

/// The target's kernels. Throws `TargetAbsent` with the loader's reason, or the module's own.
std::vector<Kernel> load_module(const std::filesystem::path& file, std::string_view target);

}  // namespace opdiff
