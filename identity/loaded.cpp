#include <opdiff/identity/identity.h>

#include <opdiff/core/disk.h>
#include <opdiff/core/lists.h>
#include <opdiff/identity/elf.h>
#include <opdiff/identity/stamp.h>

#include <fmt/format.h>
#include <sys/stat.h>

#include <link.h>
#include <array>
#include <fstream>
#include <map>
#include <mutex>
#include <utility>

namespace opdiff {
namespace {

namespace fs = std::filesystem;

using Files = std::vector<LoadedFile>;
using Role = LoadedFile::Role;

/// "libm" for /usr/lib/libm.so.6.
std::string short_name(const fs::path& file) {
  const std::string name = file.filename();
  return name.substr(0, name.find('.'));
}

/// Libraries that compute no result: the C and C++ runtimes, Python's own modules, and what opdiff
/// uses for text, threads and hashes. Whatever is not known to be one of them counts.
bool is_plumbing(const fs::path& file) {
  static const std::vector<std::string> names = split(
      "ld-linux-x86-64 ld-linux-aarch64 libc libdl librt libpthread libutil libstdc++ libgcc_s "
      "libfmt libpugixml libtomlplusplus libtbb libtbbmalloc libtbbbind_2_5 libcrypto libssl libz "
      "libbz2 liblzma libffi libuuid libexpat libsqlite3 libopdiff opdiff-worker",
      " ");
  return contains(names, short_name(file)) || file.parent_path().filename() == "lib-dynload";
}

/// The files that are mapped as code.
Files mapped_files(const std::string& process) {
  constexpr std::string_view removed = " (deleted)";
  std::map<std::string, bool> is_removed;
  std::ifstream stream("/proc/" + process + "/maps");
  for (std::string line; std::getline(stream, line);) {
    const std::size_t start = line.find('/');
    if (start == std::string::npos || line[line.find(' ') + 3] != 'x') continue;
    const bool gone = line.ends_with(removed);
    const std::string path = line.substr(start, line.size() - start - (gone ? removed.size() : 0));
    if (!path.starts_with("/memfd:") && !path.starts_with("/dev/")) is_removed[path] |= gone;
  }
  Files files;
  for (const auto& [path, gone] : is_removed)
    files.push_back({Role::library, path, gone ? "" : stamp_of(path)});
  return files;
}

Files with_target(Files files, const fs::path& target) {
  std::erase_if(
      files, [&](const LoadedFile& file) { return file.path != target && is_plumbing(file.path); });
  const auto found = std::ranges::find(files, target.string(), &LoadedFile::path);
  if (found != files.end()) {
    found->role = Role::target;
    std::rotate(files.begin(), found, found + 1);
  } else if (!target.empty()) {
    files.insert(files.begin(), loaded_file(Role::target, target));
  }
  return files;
}

Files linked_by(const Files& all, const fs::path& target) {
  Files linked;
  std::vector<std::string> names = {short_name(target)};
  for (std::size_t i = 0; i < names.size(); ++i) {
    for (const LoadedFile& file : all) {
      if (short_name(file.path) != names[i]) continue;
      linked.push_back(file);
      if (i > 0 && is_plumbing(file.path)) continue;
      for (const std::string& needed : needed_libraries(file.path)) {
        // The file behind a library's name may be called otherwise.
        std::error_code missing;
        const auto is_it = [&](const LoadedFile& other) {
          return fs::equivalent(other.path, fs::path(other.path).replace_filename(needed), missing);
        };
        const auto found = std::ranges::find_if(all, is_it);
        const std::string name = short_name(found != all.end() ? found->path : needed);
        if (!contains(names, name)) names.push_back(name);
      }
    }
  }
  std::ranges::sort(linked, {}, &LoadedFile::path);
  return linked;
}

unsigned long long loads_and_unloads() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* sum) {
        *static_cast<unsigned long long*>(sum) = info->dlpi_adds + info->dlpi_subs;
        return 1;
      },
      &count);
  return count;
}

/// The lists are kept until the loader has been at work again.
Snapshot own_snapshot(const fs::path& target, bool is_module) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, bool>, std::shared_ptr<const Files>> known;
  static unsigned long long known_at = 0;
  const std::scoped_lock lock(mutex);
  if (const auto now = loads_and_unloads(); std::exchange(known_at, now) != now) known.clear();
  std::shared_ptr<const Files>& files = known[{target, is_module}];
  if (!files) {
    const fs::path real = target.empty() ? target : fs::weakly_canonical(target);
    const Files all = mapped_files("self");
    files = std::make_shared<Files>(with_target(is_module ? linked_by(all, real) : all, real));
  }
  return {{}, files};
}

}  // namespace

std::string stamp_of(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return "";
  if (S_ISDIR(status.st_mode))
    return std::to_string(fs::file_time_type::clock::now().time_since_epoch().count());
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

LoadedFile loaded_file(Role role, const fs::path& file) {
  static std::mutex mutex;
  static std::map<std::string, std::string> first_stamps;
  const std::scoped_lock lock(mutex);
  return {role, file, first_stamps.try_emplace(file, stamp_of(file)).first->second};
}

Snapshot snapshot_of_module(const fs::path& target) { return own_snapshot(target, true); }

Snapshot snapshot_of_process(const fs::path& target) { return own_snapshot(target, false); }

Snapshot snapshot_of_process(pid_t id) {
  Files files = mapped_files(std::to_string(id));
  std::error_code gone;
  const std::string program = fs::read_symlink(fmt::format("/proc/{}/exe", id), gone);
  const fs::path target = program.substr(0, program.rfind(" (deleted)"));
  return {{}, std::make_shared<Files>(with_target(std::move(files), target))};
}

Snapshot with_sources(Snapshot snapshot, const std::vector<std::string>& sources) {
  const auto files = std::make_shared<Files>(*snapshot.files);
  for (const std::string& source : sources) {
    if (!contains(*snapshot.files, source, &LoadedFile::path))
      files->push_back(loaded_file(Role::source, source));
  }
  snapshot.files = files;
  return snapshot;
}

Snapshot snapshot_of_file(const fs::path& target) {
  const fs::path real = fs::weakly_canonical(fs::absolute(target));
  return {{}, std::make_shared<Files>(Files{{Role::target, real, stamp_of(real)}})};
}

}  // namespace opdiff
