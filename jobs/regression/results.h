// Times as Google Benchmark's JSON holds them, from opdiff or from any other program.
#pragma once

#include <opdiff/core/setting.h>
#include <opdiff/jobs/regression/decide.h>
#include <opdiff/ops/signature.h>

#include <filesystem>
#include <map>

namespace opdiff::regression {

/// One benchmark.
struct Series {
  enum class State : std::uint8_t { timed, skipped, failed };

  std::string target;  ///< of opdiff's own; the file's name for it is "TARGET/NAME/manual_time"
  std::string name;
  State state = State::timed;
  std::string message;            ///< why it was not timed
  std::vector<double> seconds;    ///< of one call, in each repetition
  std::optional<Summary> stated;  ///< in their place, where a file has aggregates alone
  Index calls = 1;                ///< in each repetition
  Work work;
  /// Times of what should not change, taken beside it.
  std::map<std::string, double> gauges;
  double disturbance = 1;  ///< as a `Summary` has it
  double load = 0;         ///< the same
  std::string device;
  Settings identity;  ///< of the file that holds the kernel

  [[nodiscard]] std::string title() const { return target.empty() ? name : target + "/" + name; }
  [[nodiscard]] Summary summary() const;
  [[nodiscard]] double typical() const;
};

struct Results {
  Settings machine;  ///< all that is known of it and bears on speed
  std::vector<Series> series;
};

/// Throws `UsageError`, naming the file and the cause.
Results read_results(const std::filesystem::path& file);

/// This machine, with no series.
Results own_results();

std::string to_json(const Results& results);

}  // namespace opdiff::regression
