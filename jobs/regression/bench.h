// `opdiff bench`. Each function throws `UsageError` for bad input, before it times anything.
#pragma once

#include <opdiff/check/run.h>
#include <opdiff/core/document.h>
#include <opdiff/jobs/regression/decide.h>

#include <filesystem>

namespace opdiff::regression {

using Progress = std::function<void(std::string_view doing, Index done, Index total)>;

struct Bench {
  Request request;
  std::string against;   ///< the old target, to be interleaved with the request's; or empty
  std::string baseline;  ///< a file of stored times; or empty
  std::string save;      ///< the file for these times; or empty
  Cache cache = Cache::cold;
  Rules rules;
  std::optional<double> seconds;  ///< the most for one case, where the fewest rounds fit in it
};

/// Judges the kernels, and times those that pass.
Document bench_kernels(const Bench& bench, const Progress& progress);

/// Two files of Google Benchmark's JSON.
Document bench_files(const std::filesystem::path& before, const std::filesystem::path& after,
                     const Rules& rules);

struct Programs {
  std::string before;
  std::string after;
  std::vector<std::string> arguments;  ///< for both
  Rules rules;
  std::optional<double> seconds;  ///< the most for each benchmark, as a `Bench` has it
};

/// Runs two Google Benchmark programs in turn.
Document bench_programs(const Programs& programs, const Progress& progress);

/// The seconds that a comparison may take, unless it is told otherwise.
constexpr double seconds_to_compare = 10;

}  // namespace opdiff::regression
