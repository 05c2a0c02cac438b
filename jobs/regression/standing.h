// What is said of each benchmark, and of them all.
#pragma once

#include <opdiff/core/document.h>
#include <opdiff/jobs/regression/results.h>

namespace opdiff::regression {

struct Standing {
  Series now;
  std::optional<Series> before;
  std::optional<Comparison> comparison;  ///< if both were timed
  std::string gap;                       ///< why there is none, though one was asked for
};

/// Sets series against stored ones.
class Baseline {
 public:
  /// `targets` has that of each new series. If each side has one alone, its name is not compared.
  Baseline(Results stored, const Settings& machine, const std::vector<std::string>& targets,
           const Rules& rules);

  [[nodiscard]] Standing standing_of(const Series& now) const;
  /// The stored series that none of these was set against.
  [[nodiscard]] std::vector<Standing> vanished(const std::vector<Standing>& standings) const;

 private:
  [[nodiscard]] std::string key_of(const Series& series) const;

  std::vector<Series> series_;
  std::map<std::string, std::size_t> places_;
  std::string other_machine_;  ///< how it differs; empty if it does not
  bool ignores_targets_;
  Rules rules_;
};

/// Each of `now` against `before`, and then those that have vanished.
std::vector<Standing> compare_results(const Results& before, const Results& now,
                                      const Rules& rules);

/// Slower fails, as does a kernel that is wrong. What is ambiguous, or has a gap, cannot be judged.
Document to_document(const std::vector<Standing>& standings, const std::vector<std::string>& notes);

/// Such as "1.25 ms".
std::string time_text(double seconds);

/// The note that says how to read the verdicts.
std::string rules_text(const Rules& rules);

}  // namespace opdiff::regression
