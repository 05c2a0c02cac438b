// What an audit found, as plain data.
#pragma once

#include <opdiff/core/document.h>
#include <opdiff/identity/jit/entry.h>
#include <opdiff/identity/jit/watch.h>

namespace opdiff::jit {

/// Whether every change entered the key.
struct Answer {
  Verdict verdict = Verdict::unjudged;
  std::string message;
  Dependencies files;  ///< that changed, or may have
  std::vector<std::string> settings;
};

struct KernelFindings {
  std::string name;
  std::string cache;
  std::filesystem::path folder;
  std::string sha256 = "unknown";
  std::string compiler = "unknown";
  std::optional<std::vector<std::string>> flags;
  std::optional<Settings> implicit;  ///< when it was built
  Settings notes;
  bool was_compiled = false;
  bool was_hit = false;
  Dependencies files;
  Answer answer;
};

/// A process that went on running after a file behind its kernels had changed.
struct StaleProcess {
  pid_t id = 0;
  std::string program;
  bool is_foreign = false;  ///< whether another audit started it
  std::set<std::string> kernels;
  Dependencies files;

  [[nodiscard]] std::string message() const;
};

struct Findings {
  std::string program;  ///< without its arguments, which may hold a secret
  Watched watched;
  std::filesystem::path hashes;
  std::vector<KernelFindings> kernels;
  std::vector<StaleProcess> stale;
};

/// The first few, and how many more there are.
std::string names_of(const Dependencies& files);

Document document_of(const Findings& findings);

}  // namespace opdiff::jit
