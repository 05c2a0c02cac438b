#pragma once

#include <opdiff/jobs/signoff/accuracy.h>
#include <opdiff/jobs/signoff/record.h>

#include <mutex>

namespace opdiff {

/// What a sign-off measures on one kernel beyond its verdict.
class Study {
 public:
  Study(const Operator& op, const Path& path);

  /// May be called from several threads.
  void add(const JudgedCall& call);

  /// The tightest path under which every case is within the limits; empty if there is none.
  [[nodiscard]] std::string path_followed() const;
  /// Without budgets.
  [[nodiscard]] std::vector<FamilyErrors> errors() const;
  /// For each family and probe, the smallest case, a middling one and the largest.
  [[nodiscard]] std::vector<Witness> witnesses(bool with_hashes) const;

 private:
  void try_paths(const JudgedCall& call);

  const Operator& op_;
  Path declared_;
  std::vector<Path> candidates_;  ///< that no case has broken yet
  std::map<std::string, ErrorTally> own_;
  std::map<std::string, ErrorTally> total_;
  /// The hashes of the outputs, by inputs, then by size and text.
  std::map<std::string, std::map<std::pair<double, std::string>, std::string>> hashes_;
  std::mutex mutex_;
};

}  // namespace opdiff
