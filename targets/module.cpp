#include <opdiff/targets/module.h>

#include <opdiff/core/errors.h>

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <filesystem>

namespace opdiff {

std::filesystem::path own_folder() {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_folder), &info, reinterpret_cast<void**>(&map),
          RTLD_DL_LINKMAP);
  const std::string_view file = map->l_name;  // the loader gives the main program no name
  return std::filesystem::canonical(file.empty() ? "/proc/self/exe" : file).parent_path();
}

std::filesystem::path find_module(std::string_view target, std::string_view remedy) {
  std::filesystem::path file =
      own_folder() / "modules" / fmt::format("{}.so", target.substr(0, target.find(':')));
  if (!std::filesystem::exists(file)) throw TargetAbsent(std::string(remedy));
  return file;
}

std::vector<Kernel> load_module(const std::filesystem::path& file, std::string_view target) {
  // Never closed: the kernels point into it.
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = handle != nullptr ? dlsym(handle, "opdiff_add_kernels") : nullptr;
  if (entry == nullptr) throw TargetAbsent(dlerror());
  std::vector<Kernel> kernels;
  reinterpret_cast<decltype(&opdiff_add_kernels)>(entry)(target, kernels);
  return kernels;
}

}  // namespace opdiff
