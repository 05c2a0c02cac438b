#include <opdiff/targets/module.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/float_mode.h>
#include <opdiff/identity/identity.h>

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

namespace opdiff {

std::filesystem::path find_module(std::string_view target, std::string_view remedy) {
  std::filesystem::path file =
      own_folder() / "modules" / fmt::format("{}.so", target.substr(0, target.find(':')));
  if (!std::filesystem::exists(file)) throw TargetAbsent(std::string(remedy));
  return file;
}

void* module_symbol(const std::filesystem::path& file, const char* name) {
  const FloatMode restored;  // a library built with -ffast-math sets flush-to-zero as it loads
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr) throw TargetAbsent(dlerror());
  return symbol;
}

std::vector<Kernel> load_module(const std::filesystem::path& file, std::string_view target) {
  std::vector<Kernel> kernels;
  reinterpret_cast<decltype(&opdiff_add_kernels)>(module_symbol(file, "opdiff_add_kernels"))(
      target, kernels);
  for (Kernel& kernel : kernels) kernel.inspect = [file] { return snapshot_of_module(file); };
  return kernels;
}

}  // namespace opdiff
