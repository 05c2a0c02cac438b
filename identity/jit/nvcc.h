// Questions for nvcc, asked in a scratch folder. Each throws `UsageError` if it has no answer.
#pragma once

#include <opdiff/identity/jit/entry.h>
#include <opdiff/identity/jit/flags.h>

#include <map>

namespace opdiff::jit {

class Nvcc {
 public:
  /// The one that the process ran, or that its environment leads to. A path in the entry only
  /// chooses among those.
  Nvcc(const Entry& entry, const Invocation& seen);

  [[nodiscard]] const std::filesystem::path& program() const { return program_; }
  [[nodiscard]] std::string release() const;
  /// Such as "gcc 12.2.0".
  [[nodiscard]] std::string host_compiler() const;

  /// The files that it reads for the entry's source, by -M. `flags` must be harmless.
  [[nodiscard]] Dependencies dependencies(const Entry& entry, const Words& flags, pid_t user) const;
  /// Whether it compiles the source into the code and the constants of the entry's binary.
  [[nodiscard]] bool reproduces(const Entry& entry, const Words& flags) const;

 private:
  [[nodiscard]] std::string run(const Words& arguments, const std::filesystem::path& folder) const;
  /// Tells one program and environment from another.
  [[nodiscard]] std::string key() const;

  std::filesystem::path program_;
  Settings variables_;
};

}  // namespace opdiff::jit
