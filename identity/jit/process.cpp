#include <opdiff/identity/jit/process.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>

#include <unistd.h>
#include <fstream>

namespace opdiff::jit {
namespace {

std::vector<std::string> pieces_of(pid_t id, const char* file, char separator) {
  std::ifstream stream(fmt::format("/proc/{}/{}", id, file));
  std::vector<std::string> pieces;
  for (std::string piece; std::getline(stream, piece, separator);) pieces.push_back(piece);
  return pieces;
}

pid_t status_of(pid_t id, std::string_view field) {
  for (const std::string& line : pieces_of(id, "status", '\n')) {
    if (line.starts_with(field)) return std::stoi(line.substr(field.size()));
  }
  return 0;
}

}  // namespace

std::filesystem::path link_of(pid_t id, const std::string& name) {
  std::error_code gone;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", id, name), gone);
}

std::vector<std::string> arguments_of(pid_t id) { return pieces_of(id, "cmdline", '\0'); }

pid_t process_of_thread(pid_t thread) { return status_of(thread, "Tgid:"); }

pid_t parent_of(pid_t id) { return status_of(id, "PPid:"); }

std::string own_system() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot + ' ' + link_of(getpid(), "ns/pid").string();
}

std::string start_of(pid_t id) {
  // The name comes before these, and may hold anything.
  const std::vector<std::string> pieces = pieces_of(id, "stat", ')');
  const std::vector<std::string> fields = split(pieces.empty() ? "" : pieces.back(), " ");
  return fields.size() < 20 || fields[0] == "Z" ? "" : fields[19];
}

Settings compiler_variables(pid_t id) {
  static const std::vector<std::string> names = split(
      "PATH LD_LIBRARY_PATH CUDA_HOME CUDA_PATH NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS NVCC_CCBIN "
      "CPATH CPLUS_INCLUDE_PATH TRITON_KERNEL_OVERRIDE",
      " ");
  Settings variables;
  for (const std::string& entry : pieces_of(id, "environ", '\0')) {
    const std::size_t equals = entry.find('=');
    const std::string name = entry.substr(0, equals);
    if (contains(names, name) || name.ends_with("_JIT_NVCC_COMPILER"))
      variables.push_back({name, entry.substr(equals + 1)});
  }
  return variables;
}

std::string value_of(const Settings& settings, std::string_view name) {
  const Setting* found = find_named(settings, name);
  return found == nullptr ? "" : found->value;
}

}  // namespace opdiff::jit
