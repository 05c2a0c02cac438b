// What audits keep between runs. docs/jit-caches.md describes the files.
#pragma once

#include <opdiff/identity/jit/inputs.h>

#include <sys/types.h>

#include <optional>

namespace opdiff::jit {

/// Inputs that are known to give an entry's code. It never changes, so a finding stays one.
struct Baseline {
  bool was_seen = false;  ///< being compiled; otherwise it was confirmed later
  std::string compiler;
  std::vector<std::string> flags;  ///< only if it was seen
  Inputs inputs;
};

/// A kernel that a process has loaded, and its files as they were then.
struct Held {
  std::string kernel;
  std::string list;  ///< as `Kept::add_list` named them
};

struct Holder {
  pid_t id = 0;
  std::string start;
  std::string program;
  std::vector<Held> kernels;
};

/// Each function throws `UsageError`. Audits may share the folder, and run at once.
class Kept {
 public:
  /// Makes the folder. Empty for the user's own.
  explicit Kept(std::filesystem::path folder);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  [[nodiscard]] std::optional<Baseline> find(const std::string& entry_id) const;
  void add(const std::string& entry_id, const Baseline& baseline) const;

  /// Many kernels read the same files, so each list is stored once, under its hash.
  [[nodiscard]] std::string add_list(const Dependencies& files) const;
  [[nodiscard]] Dependencies list(const std::string& name) const;

  void add(const Holder& holder) const;
  void remove(const Holder& holder) const;
  /// Those that still run on this system.
  [[nodiscard]] std::vector<Holder> holders() const;

 private:
  [[nodiscard]] std::filesystem::path file_of(const Holder& holder) const;

  std::filesystem::path folder_;
};

}  // namespace opdiff::jit
