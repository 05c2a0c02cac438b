#include <opdiff/jobs/gate/folder.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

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
  int flags;
  std::set<fs::path> found;

  [[nodiscard]] bool matches(const std::string& wanted, const fs::path& name) const {
    const std::string lowered = name.stem().string() + lower_case(name.extension());
    return fnmatch(wanted.c_str(), name.c_str(), flags) == 0 ||
           fnmatch(wanted.c_str(), lowered.c_str(), flags) == 0;
  }

  /// Whether it is a link to a folder that holds some part of the way there.
  [[nodiscard]] bool leads_back(const fs::path& way, const fs::directory_entry& entry) const {
    if (!entry.is_symlink()) return false;
    for (fs::path part = way; part.has_relative_path(); part = part.parent_path()) {
      if (is_within(folder / part, entry)) return true;
    }
    return way.is_relative() && is_within(folder, entry);
  }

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
      if (!matches(wanted, name)) continue;
      if (wanted != "**") walk(way / name, step + 1);
      if (wanted == "**" && entry.is_directory() && !leads_back(way, entry)) walk(way / name, step);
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

std::vector<fs::path> matching_files(const fs::path& folder, const fs::path& pattern,
                                     Hidden hidden) {
  Search search{
      folder, {pattern.begin(), pattern.end()}, hidden == Hidden::skipped ? FNM_PERIOD : 0};
  if (!search.steps.empty() && search.steps.back() == "**") search.steps.emplace_back("*");
  search.walk("", 0);
  return {search.found.begin(), search.found.end()};
}

std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files = matching_files(folder, "**");
  std::erase_if(
      files, [](const fs::path& file) { return file.parent_path().filename() == "__pycache__"; });
  return files;
}

std::string stamp_of(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return "";
  return fmt::format("{}.{}", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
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
