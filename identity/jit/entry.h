// One kernel in a cache, as its files describe it. Nothing in them is trusted, or ever written.
#pragma once

#include <opdiff/identity/jit/inputs.h>
#include <opdiff/identity/jit/process.h>

#include <optional>

namespace opdiff::jit {

enum class Cache : std::uint8_t { deep_jit, deep_gemm, triton };

struct Entry {
  Cache cache;
  std::filesystem::path binary;
  std::string name;
  std::string sha256;     ///< of the binary
  std::int64_t born = 0;  ///< when its first file was written
  std::string compiler = "unknown";
  std::vector<std::string> flags;
  bool flags_are_known = true;  ///< if not, they are a guess
  Settings notes;
  /// Why compiling it again need not give the same code. Empty if it must.
  std::string obstacle;

  // For nvcc's kernels.
  std::string source;
  std::string source_name;    ///< as it was compiled, which `__FILE__` shows
  std::string release;        ///< such as "release 13.0, V13.0.88"; may be empty
  std::string compiler_path;  ///< only ever compared
  std::vector<std::string> tracked_folders;
  std::vector<std::string> tracked_prefixes;
  /// Tracked folders that this process has elsewhere: the old place, and the new.
  Settings moved_folders;

  Dependencies files;  ///< for Triton's, without hashes

  /// Differs for each time that it was built.
  [[nodiscard]] std::string id() const;
};

std::string_view name_of(Cache cache);

/// Whether a file with this name is a compiled kernel.
bool is_binary(const std::filesystem::path& name);

/// The entry that this folder is, or that this binary or marker lies in, if it is a complete one.
/// Throws `UsageError` if it is broken.
std::optional<Entry> read_entry(const std::filesystem::path& path, const Process& user);

/// The same for each layout.
std::optional<Entry> read_deep_entry(const std::filesystem::path& folder, const Process& user);
std::optional<Entry> read_triton_entry(const std::filesystem::path& folder, const Process& user);

/// Starts an entry with what the binary itself says.
Entry entry_of(Cache cache, const std::filesystem::path& binary);

/// The "release 13.0, V13.0.88" in a tool's account of itself, or nothing.
std::string release_in(const std::string& text);

/// The headers that the key follows from the source: angle-bracket includes with a tracked prefix.
std::set<std::filesystem::path> tracked_headers(const Entry& entry);

}  // namespace opdiff::jit
