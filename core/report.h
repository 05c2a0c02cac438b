// The outcome of a run, as plain data.
#pragma once

#include <opdiff/core/finding.h>
#include <opdiff/core/shard.h>
#include <opdiff/core/snapshot.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

/// One number measured on an output, and what a sound kernel stays within.
struct Statistic {
  std::string name;
  double value = 0;
  double limit = 0;

  /// |value| / limit. Above 1 fails; a NaN comes back as infinity, so that it fails too.
  [[nodiscard]] double share() const;
};

/// The error of sound emulations for one source of rounding, relative to its scale.
struct Spread {
  std::string source;
  std::string set_by;  ///< the emulation with the largest error, or "floor"
  double value = 0;
};

struct Measurement {
  std::string tensor;
  std::vector<Statistic> statistics;
  std::vector<Spread> spreads;
};

enum class Status : std::uint8_t {
  passed,
  failed,
  unsupported,  ///< the target declined the case
  mistrusted,   ///< nothing was found, but a trivially wrong output would pass as well
};

struct CaseResult {
  std::string text;    ///< the case's one line
  std::string inputs;  ///< its family or probe
  std::string input_hash;
  Status status = Status::passed;
  std::string reason;  ///< why it is unsupported or mistrusted
  std::vector<Finding> findings;
  std::vector<Measurement> measurements;
  bool repeats_differ = false;
  double seconds = 0;
  Settings details;                 ///< as the kernel gave them
  std::string output_hash;          ///< if the kernel is declared deterministic
  bool some_repeat_passed = false;  ///< though the case failed
  bool is_far = false;              ///< whether offsets passed 2^31
};

/// In the order of the exit statuses.
enum class Verdict : std::uint8_t { passed, failed, unjudged };

/// A matrix of values to be drawn.
struct Picture {
  std::string title;
  std::string rows_are;
  std::string columns_are;
  Index columns = 0;
  std::vector<float> cells;
};

struct Illustration {
  std::string case_text;  ///< of the map and the histogram
  Picture errors;         ///< the largest error in each cell, in units of the allowance
  std::vector<Index>
      histogram;           ///< of those errors: none at all, then one bin to each power of two
  double peak_limit = 0;   ///< in the same units
  std::string probe_text;  ///< the case of the next two
  Picture expected;
  Picture observed;

  /// The bin after the first holds errors up to 2 to this power.
  static constexpr int first_exponent = -6;
};

/// One kind of fault in a section, shown by the case that tells the most about it.
struct Cause {
  Finding finding;
  std::string case_text;
  Index cases = 0;       ///< how many show this kind
  Settings details;      ///< of that case
  std::string advice;    ///< a declaration under which the kernel is right, as KEY=VALUE
  std::string trigger;   ///< what all failing cases share, as in "k > 1024 and k % 8 != 0"
  std::string smallest;  ///< the smallest case that was found to fail
  Illustration illustration;
};

/// Whether a row's bits stay the same whatever else is in the batch. It has no part in a verdict.
struct Invariance {
  Index comparisons = 0;
  Index differences = 0;
  std::string example;  ///< of a difference; with no comparisons, why there were none

  /// One sentence.
  [[nodiscard]] std::string summary() const;
};

/// How far a kernel's results are from those of the one that it replaces. Sizes are the rms of a
/// difference over that of the fp64 result, pooled over the cases of input families.
struct Distance {
  std::string from;  ///< the old target
  Index cases = 0;   ///< that both computed
  Index identical = 0;
  double between = 0;
  double own_error = 0;
  double old_error = 0;
  double largest = 0;  ///< between them, in one case
  std::string largest_case;
  std::string at_fault;  ///< "new", "old", "both", "neither" or "unknown"

  /// A few sentences.
  [[nodiscard]] std::string summary() const;
};

/// One operator on one path of one target.
struct Section {
  std::string target;
  std::string op;
  std::string path;
  Verdict verdict = Verdict::unjudged;
  std::vector<Cause> causes;  ///< most likely first
  std::vector<std::string> not_covered;
  std::vector<CaseResult> results;
  double seconds = 0;
  Settings identity;                 ///< of the kernel
  std::vector<std::string> options;  ///< what a command needs, besides the case, to reproduce it

  std::optional<Invariance> invariance;  ///< if it was asked for
  std::optional<Distance> distance;      ///< the same
  Snapshot snapshot;                     ///< of the kernel's process, after its last call

  [[nodiscard]] Index count(Status status) const;
  /// The largest share of a limit that any passing case used.
  [[nodiscard]] double closest_share() const;
};

struct Identity {
  std::string version;
  std::string simd;
  int threads = 0;
  Settings host;  ///< the processor, and the variables that change numerics
};

struct Report {
  Identity identity;
  std::string tier;  ///< empty when the cases were given one by one
  std::vector<Section> sections;
  std::vector<std::string> not_covered;  ///< such as targets that are absent
  std::string program = "opdiff";        ///< the command in lines that reproduce a failure
  /// In place of a command: a line with {} for the case. If it is empty, there is nothing to say.
  std::optional<std::string> reproduce;
  std::optional<Shard> shard;  ///< if it holds only that share of the cases
  std::string plan_hash;       ///< of the cases of all shards together

  [[nodiscard]] Verdict verdict() const;
  [[nodiscard]] Index count(Status status) const;
  /// Empty if it was not asked for, or if some section could compare nothing and none differed.
  [[nodiscard]] std::optional<bool> invariant() const;
  /// Of all the sections' causes, most likely first.
  [[nodiscard]] std::vector<Kind> kinds() const;
  /// One sentence on why it did not pass; empty if it did.
  [[nodiscard]] std::string cause() const;
};

std::string_view name_of(Status status);
std::string_view name_of(Verdict verdict);

}  // namespace opdiff
