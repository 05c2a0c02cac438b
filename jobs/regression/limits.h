// Holds a server's latency and throughput to stated limits.
#pragma once

#include <opdiff/jobs/gate/gate.h>

namespace opdiff::regression {

struct LatencyLimit {
  double percentile;  ///< 100 for the slowest answer
  double seconds;
};

/// Reads "p95=2s", "median=800ms" or "max=5". Throws `UsageError`.
LatencyLimit parse_latency_limit(std::string_view text);

struct Load {
  Index clients = 1;
  std::optional<Index> requests;
  std::vector<LatencyLimit> latencies;
  std::optional<double> tokens_per_second;  ///< that are generated
  std::optional<double> requests_per_second;

  /// For a suite of so many cases. Throws `UsageError` if `requests` is too few for a percentile.
  [[nodiscard]] Index requests_for(Index cases) const;
};

/// What a server did under a load.
struct Service {
  std::vector<double> latencies;  ///< of each answer
  Index tokens = 0;
  double seconds = 0;  ///< from the first request to the last answer

  /// The least time within which that share of the answers came.
  [[nodiscard]] double latency(double percentile) const;
};

/// One check for each limit. Nothing is measured.
std::vector<Check> hold_to_limits(const Service& service, const Load& load);

/// Sends each server suite's cases again and again. Throws `UsageError` for bad input.
Document bench_server(const gate::Options& options, const Load& load);

}  // namespace opdiff::regression
