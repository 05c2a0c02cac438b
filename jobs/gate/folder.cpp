#include <opdiff/jobs/gate/folder.h>

#include <opdiff/core/errors.h>

#include <fmt/format.h>
#include <sys/file.h>

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>
#include <cstdio>
#include <cstring>
#include <set>

namespace opdiff::gate {
namespace {

UsageError trouble(const char* action, const fs::path& path) {
  return UsageError{fmt::format("cannot {} '{}': {}", action, path.string(), std::strerror(errno))};
}

void flush(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (fsync(file.get()) != 0) throw trouble("write", path);
}

struct Search {
  fs::path folder;
  std::vector<std::string> steps;
  std::set<fs::path> found;

  void walk(const fs::path& way, std::size_t step) {
    const fs::path place = folder / way;
    if (step == steps.size()) {
      if (fs::is_regular_file(place)) found.insert(way.lexically_normal());
      return;
    }
    const std::string& wanted = steps[step];
    if (wanted.find_first_of("*?[") == std::string::npos || fs::exists(place / wanted)) {
      walk(way / wanted, step + 1);
      return;
    }
    if (!fs::is_directory(place)) return;
    if (wanted == "**") walk(way, step + 1);
    for (const fs::directory_entry& entry : fs::directory_iterator(place)) {
      const fs::path name = entry.path().filename();
      if (fnmatch(wanted.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
      if (wanted != "**") walk(way / name, step + 1);
      if (wanted == "**" && entry.is_directory() && !entry.is_symlink()) walk(way / name, step);
    }
  }
};

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Lock::Lock(const fs::path& path, Mode mode) : file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (file_.get() < 0) throw trouble("open", path);
  while (flock(file_.get(), mode == Mode::shared ? LOCK_SH : LOCK_EX) != 0) {
    if (errno != EINTR) throw trouble("lock", path);
  }
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::absolute(fs::temp_directory_path()) / "opdiff-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw trouble("make", name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<fs::path> matching_files(const fs::path& folder, const fs::path& pattern) {
  Search search{folder, {pattern.begin(), pattern.end()}};
  if (!search.steps.empty() && search.steps.back() == "**") search.steps.emplace_back("*");
  search.walk("", 0);
  return {search.found.begin(), search.found.end()};
}

bool is_within(const fs::path& path, const fs::path& folder) {
  const fs::path way = fs::weakly_canonical(fs::absolute(path))
                           .lexically_relative(fs::weakly_canonical(fs::absolute(folder)));
  return !way.empty() && *way.begin() != "..";
}

void replace_folder(const fs::path& folder, const std::function<void(const fs::path&)>& fill) {
  const fs::path draft =
      folder.parent_path() / fmt::format(".{}.opdiff-draft", folder.filename().string());
  std::error_code ignored;
  try {
    fs::remove_all(draft);  // of a run that was killed
    fs::create_directory(draft);
    fill(draft);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(draft)) {
      if (!entry.is_symlink()) flush(entry);
    }
    flush(draft);
    const bool exists = fs::exists(folder);
    if (exists) fs::permissions(draft, fs::status(folder).permissions());
    if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(),
                  exists ? RENAME_EXCHANGE : 0) != 0) {
      if (errno != EINVAL && errno != EXDEV && errno != EBUSY) throw trouble("replace", folder);
      throw UsageError(
          "its file system cannot swap it for another folder in one step; record on a local disk");
    }
  } catch (const std::exception& error) {
    fs::remove_all(draft, ignored);
    throw UsageError(fmt::format("'{}' is left as it was: {}", folder.string(), error.what()));
  }
  flush(folder.parent_path());
  fs::remove_all(draft, ignored);
}

}  // namespace opdiff::gate
