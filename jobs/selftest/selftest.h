#pragma once

#include <opdiff/check/run.h>
#include <opdiff/jobs/selftest/rivals.h>

namespace opdiff {

/// How opdiff, and the rules in common use, fared on one faulty or sound kernel.
struct Score {
  std::string name;
  std::string path;
  std::vector<Kind> kinds;           ///< the right ones; none for a sound kernel
  std::optional<Cause> found;        ///< opdiff's first
  Index cases = 0;                   ///< that were judged
  std::optional<Objections> rivals;  ///< not for operators whose results are choices or codes

  [[nodiscard]] bool is_sound() const { return kinds.empty(); }
  /// "named", "unexplained", "misnamed" or "missed"; for a sound kernel, "passed" or "false alarm".
  [[nodiscard]] std::string_view outcome() const;
};

struct Selftest {
  /// Its targets are prefixes of names. With a suite file, an operator that has shapes there is
  /// tried on those alone.
  Request request;
  bool stops_early = false;  ///< at each kernel's first finding
  bool asks_rivals = true;
};

std::vector<Score> run_selftest(const Selftest& test,
                                const std::function<void(const Score&)>& on_score = {});

/// Failed if a sound kernel failed, or if under 95% of the faults were caught; in the full tier, or
/// with a suite file, if any was missed.
Verdict verdict_of(const Selftest& test, const std::vector<Score>& scores);

/// A line for a kernel that was not named rightly or did not pass; empty for the others.
std::string remark_on(const Score& score);
std::string scoreboard(const std::vector<Score>& scores);
std::string to_json(const Selftest& test, const std::vector<Score>& scores);

}  // namespace opdiff
