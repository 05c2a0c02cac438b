// The release gate: did anything change? docs/gate.md describes it. Each function throws
// `UsageError` for a gate file or a request that is wrong.
#pragma once

#include <opdiff/core/document.h>

#include <filesystem>
#include <functional>

namespace opdiff::gate {

/// Each includes the ones before it.
enum class GateTier : std::uint8_t { quick, pull_request, release };

GateTier parse_gate_tier(std::string_view text);
std::string_view name_of(GateTier tier);

struct Options {
  std::string file;
  GateTier tier = GateTier::release;
  std::vector<std::string> tags;    ///< a case needs any one; empty for all cases
  std::vector<std::string> suites;  ///< empty for all
  std::optional<Shard> shard;
  bool strict = false;  ///< whether an unstable case fails
  Index jobs = 0;       ///< models at once; 0 for what the gate file says
  std::string history;  ///< in place of the gate file's
  std::string label;    ///< for the history, such as a commit
  /// Gets a line on what runs now, from one thread at a time. May be empty.
  std::function<void(const std::string&)> on_progress;
};

/// The files and folders that no report may overwrite. Throws if the history is one of them.
std::vector<std::string> files_of(const Options& options);

Document check(const Options& options);

/// Records whole suites, so it heeds no tier, tag or shard.
Document record(const Options& options, const std::string& reason);

/// One case may give one other output.
struct Drift {
  std::string case_name;  ///< SUITE/CASE
  std::string hash;
  std::string reason;
  std::string impact;
  std::string replaces;  ///< a hash of the case as it was recorded, so that a new recording ends it
  bool has_lapsed = false;
};

/// Adds it to the gate file, with `replaces` from the baseline.
void accept(const Options& options, Drift drift);

/// When each case changed, or the one that is named.
Document history(const Options& options, const std::string& case_name);

struct Patrol {
  std::optional<double> seconds;        ///< from the start of one round to that of the next
  std::vector<std::string> alert;       ///< a command
  std::optional<double> length_drift;   ///< in per cent
  std::optional<double> latency_drift;  ///< the same
};

/// Reads "90", "30s", "5m" or "2h".
double parse_duration(std::string_view name, std::string_view text);

/// Checks that many times, or for ever if it is 0. `given` counts for more than the gate file.
/// Gives the worst verdict of any round.
Verdict patrol(const Options& options, const Patrol& given, Index rounds,
               const std::function<void(const Document&)>& on_round);

/// What a new gate is for: a target, a running server, or a command, which starts a server if it
/// has {port}.
struct Starter {
  std::string place = ".";  ///< a folder, or a file named *.toml
  std::string target;
  std::string url;
  std::vector<std::string> command;
};

/// Overwrites nothing. Gives the files that it wrote, the gate file last.
std::vector<std::filesystem::path> init(const Starter& starter);

}  // namespace opdiff::gate

namespace opdiff {

/// Joins reports of the format "opdiff-gate". Throws `UsageError` for a missing or repeated shard,
/// and for shards of different gates.
Document merge_gate_reports(const std::vector<std::filesystem::path>& files);

}  // namespace opdiff
