// What really ran, as facts with dotted names, such as "library.libm.so.6.sha256".
// docs/identity.md lists them.
#pragma once

#include <opdiff/core/report.h>

#include <sys/types.h>

#include <filesystem>
#include <optional>

namespace opdiff {

/// opdiff's version and settings, the processor, and this process's facts.
Identity own_identity();
Settings facts_of(const Identity& identity);

/// Flush-to-zero and the rounding mode on this thread, and the listed variables that are set.
Settings process_facts();

/// A listed variable's effective value, and the name that it came from.
std::optional<Setting> effective_variable(const std::string& name);

/// A file as it is when this process first asks. A later change shows as a stale file.
LoadedFile loaded_file(LoadedFile::Role role, const std::filesystem::path& file);

/// `target`, which this process has loaded, and the libraries that it links.
Snapshot snapshot_of_module(const std::filesystem::path& target);
/// `target`, if one is given, and all libraries that this process has loaded.
Snapshot snapshot_of_process(const std::filesystem::path& target = {});
/// The same for another process, with its program as the target. No files if it cannot be read.
Snapshot snapshot_of_process(pid_t id);
/// A program or library that is not running, alone.
Snapshot snapshot_of_file(const std::filesystem::path& target);

/// Adds Python's modules and packages, other than the target itself.
Snapshot with_sources(Snapshot snapshot, const std::vector<std::string>& sources);

/// Its facts, then each file's path, hash, build id, compiler and flags. Files are hashed once.
Settings facts_of(const Snapshot& snapshot);
/// The kernel's own facts, then its snapshot's.
Settings facts_of(const Section& section);

/// The hash of a file that has been replaced, changed or removed since it was loaded.
constexpr std::string_view stale_file = "unknown: the file changed after it was loaded";

struct Change {
  std::string name;
  std::optional<std::string> before;
  std::optional<std::string> after;

  /// "name: before -> after". Of a list of flags or features, only the words that came and went.
  [[nodiscard]] std::string text() const;
};

/// Where a file lies is no change.
std::vector<Change> changes_between(const Settings& before, const Settings& after);

}  // namespace opdiff
