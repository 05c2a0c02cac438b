// Folders: finding files in them, locking them, and replacing one whole. Internal.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace opdiff::gate {

namespace fs = std::filesystem;

/// Closes a file descriptor, which may be -1.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// A lock on a file or a folder, which the system lifts if the process dies.
class Lock {
 public:
  enum class Mode : std::uint8_t { shared, exclusive };

  /// Waits for it.
  Lock(const fs::path& path, Mode mode);

 private:
  Descriptor file_;
};

/// A new folder for temporary files, removed with them.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

enum class Hidden : std::uint8_t { skipped, matched };

/// The regular files that match, in order, spelt as the pattern is: from `folder`, unless it is
/// absolute. "**" is any number of folders, linked ones too. "*.txt" also matches "A.TXT".
std::vector<fs::path> matching_files(const fs::path& folder, const fs::path& pattern,
                                     Hidden hidden = Hidden::skipped);

/// All in a folder, but for what tools leave there: hidden files and Python's caches.
std::vector<fs::path> files_in(const fs::path& folder);

/// The time of a file's last change, which no program can set. Empty if it is missing.
std::string stamp_of(const fs::path& file);

/// Whether `path` is `folder`, or lies in it, once links are followed.
bool is_within(const fs::path& path, const fs::path& folder);

/// Has `fill` write a draft beside `folder`, and then swaps the two in one step. Whatever happens
/// to the process or the disk, `folder` is the old one or the new one, whole. The caller holds an
/// exclusive lock on its parent.
void replace_folder(const fs::path& folder, const std::function<void(const fs::path&)>& fill);

}  // namespace opdiff::gate
