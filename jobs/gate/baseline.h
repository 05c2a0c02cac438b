// What is known of each case, and the folder that keeps it. Internal.
#pragma once

#include <opdiff/core/setting.h>
#include <opdiff/core/tensor.h>
#include <opdiff/jobs/gate/folder.h>

#include <map>
#include <optional>

namespace opdiff::gate {

/// An input, or one output.
struct Content {
  std::string name;
  std::string hash;
  Index size = 0;
  std::optional<std::string> bytes;  ///< if it is small enough to keep
};

constexpr std::size_t largest_kept = 1 << 20;

/// Text is kept up to `largest_kept`, and other bytes up to 64 KiB.
Content content_of(std::string name, std::string bytes);

struct CaseRecord {
  Content input;
  std::vector<Content> outputs;  ///< none if the target declines the case
  std::string note;              ///< such as how much of its tolerance it uses; it decides nothing

  /// That of the only output, or one over the names and hashes of all.
  [[nodiscard]] std::string hash() const;
};

/// Sorted by what a change means.
struct Facts {
  Settings settings;     ///< the model, tokenizer and parameters: a change fails
  Settings build;        ///< the engine itself: only its outputs count
  Settings environment;  ///< hardware and libraries: after a change, other outputs are not judged
};

struct SuiteRecord {
  std::string name;
  Facts facts;
  std::map<std::string, CaseRecord> cases;
  std::string recordings;  ///< a hash of the log's lines on this suite, once it is read
};

struct Baseline {
  std::vector<SuiteRecord> suites;
  std::string hash;  ///< of all of it

  /// What a drift of SUITE/CASE replaces: a hash of its input, outputs and settings, and of the
  /// suite's recordings. Empty if there is no such case.
  [[nodiscard]] std::string state_of(const std::string& case_name) const;
};

/// Verifies every file. Throws `UsageError` if it is missing or damaged.
Baseline read_baseline(const fs::path& folder);

/// Throws `UsageError` if the folder has other things in it, and never was a baseline.
void require_replaceable(const fs::path& folder);

/// Replaces the baseline in one step, adds the reason to its log, and gives its hash. The suites
/// named in `kept` are taken over from the old one.
std::string write_baseline(const fs::path& folder, std::vector<SuiteRecord> suites,
                           const std::vector<std::string>& kept, const std::string& reason);

}  // namespace opdiff::gate
