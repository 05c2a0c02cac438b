#include <opdiff/targets/cuda/load.h>

#include <opdiff/core/errors.h>
#include <opdiff/targets/worker/worker.h>

#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>

namespace opdiff::cuda {
namespace {

namespace fs = std::filesystem;

/// The `nvidia` packages of the python3 on the PATH. Nothing is imported, and nothing is taken from
/// the current folder.
std::vector<fs::path> wheel_roots() {
  const std::unique_ptr<FILE, int (*)(FILE*)> python(
      popen("cd / && python3 -c \"import sys; [print(p + '/nvidia') for p in sys.path if p]\" "
            "2>/dev/null",
            "r"),
      pclose);
  std::vector<fs::path> roots;
  std::array<char, 4096> line{};
  while (python && std::fgets(line.data(), line.size(), python.get()) != nullptr) {
    const std::string_view text = line.data();
    roots.emplace_back(text.substr(0, text.size() - 1));
  }
  return roots;
}

}  // namespace

std::vector<std::string> library_folders() {
  std::vector<fs::path> candidates;
  for (const char* root : {static_cast<const char*>(std::getenv("CUDA_HOME")), "/usr/local/cuda"}) {
    if (root != nullptr && *root != '\0') candidates.push_back(fs::path(root) / "lib64");
  }
  std::error_code missing;
  for (const fs::path& root : wheel_roots()) {
    const std::set<fs::path> wheels(fs::directory_iterator(root, missing), {});
    for (const fs::path& wheel : wheels) candidates.push_back(wheel / "lib");
  }
  std::vector<std::string> folders;
  for (const fs::path& folder : candidates) {
    if (fs::is_directory(folder, missing)) folders.push_back(folder);
  }
  return folders;
}

std::vector<Kernel> load_on_gpu(const fs::path& module, std::string_view target) {
  // Asked first: it is the usual reason, and loading cuBLASLt to learn it would take 60 ms.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    throw TargetAbsent("no NVIDIA driver is installed (libcuda.so.1 was not found)");
  }
  // A wheel's libraries must not displace those that the loader would find.
  worker::Launch launch{.module = module, .target = std::string(target), .exclusive = true};
  try {
    return worker::load_in_worker(launch);
  } catch (const TargetAbsent&) {
    launch.library_folders = library_folders();
    return worker::load_in_worker(launch);
  }
}

}  // namespace opdiff::cuda
