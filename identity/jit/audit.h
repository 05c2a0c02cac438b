// The JIT cache audit: for each kernel that a command uses, which compiler built it, with which
// flags, whether it came from the cache, and whether it is stale. See docs/jit-caches.md.
#pragma once

#include <opdiff/core/document.h>

#include <filesystem>
#include <functional>

namespace opdiff {

struct AuditRequest {
  std::vector<std::string> command;
  std::filesystem::path hashes;  ///< the folder that they are kept in; empty for the user's own
  int output = 1;                ///< the descriptor that is the command's standard output
  /// Gets what should not wait for the command's end, a line at a time.
  std::function<void(const std::string&)> notify = [](const std::string&) {};
};

/// Throws `UsageError` if the command cannot be run. One audit at a time in a process.
Document audit_jit_caches(const AuditRequest& request);

}  // namespace opdiff
