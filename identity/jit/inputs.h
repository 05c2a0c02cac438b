// What goes into a compiled kernel besides its own source.
#pragma once

#include <opdiff/core/setting.h>

#include <cstdint>
#include <filesystem>

namespace opdiff::jit {

struct Dependency {
  std::string path;
  std::string part;  ///< of a Python file: the one function or constant that counts
  std::string sha256;
  bool is_tracked = false;  ///< by the cache's key

  [[nodiscard]] std::string name() const;
  bool operator==(const Dependency&) const = default;
};
using Dependencies = std::vector<Dependency>;

struct Inputs {
  Settings implicit;  ///< variables and compilers that no key holds
  Dependencies files;
};

/// Of its content now. Empty if it is gone.
std::string hash_of(const Dependency& dependency);

/// Those whose content is no longer what they say.
Dependencies edited_among(const Dependencies& files);

/// What differs in `now`, then what it lacks. A file that only moved is no change.
Dependencies changes_between(const Dependencies& before, const Dependencies& now);

/// In nanoseconds. `changed` also moves when a file is copied, or its times are set back.
struct FileTimes {
  std::int64_t written = 0;
  std::int64_t changed = 0;
};
FileTimes times_of(const std::filesystem::path& file);

/// Those that may have been edited since then, the likeliest first.
Dependencies touched_since(const Dependencies& files, std::int64_t time);

/// A regular file of up to 64 MiB. Throws `UsageError`.
std::string text_of(const std::filesystem::path& file);

/// The lines of a Python file that define a function or a global of that name.
std::string definition_in(const std::string& text, const std::string& name);

}  // namespace opdiff::jit
