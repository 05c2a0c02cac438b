#include <opdiff/jobs/regression/limits.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/jobs/regression/standing.h>
#include <opdiff/ops/number.h>

#include <fmt/format.h>

#include <cmath>

namespace opdiff::regression {
namespace {

std::string name_of(const LatencyLimit& limit) {
  return limit.percentile == 100 ? "max" : fmt::format("p{:g}", limit.percentile);
}

/// Rounds up what rounding has not already pushed past a whole number.
Index whole(double number) { return static_cast<Index>(std::ceil(number - 1e-6)); }

Verdict verdict_if(bool holds) { return holds ? Verdict::passed : Verdict::failed; }

}  // namespace

LatencyLimit parse_latency_limit(std::string_view text) {
  const std::vector<std::string> sides = split(lower_case(std::string(text)), "=");
  const std::string which = sides.size() == 2 ? sides[0] : "";
  if (which != "max" && which != "median" && !which.starts_with('p'))
    throw UsageError(
        fmt::format("--latency is like p95=2s, median=800ms or max=5s, not '{}'", text));
  const double seconds = gate::parse_duration("--latency", sides[1]);
  if (which.starts_with('p'))
    return {parse_real("a percentile", which.substr(1), 1, 99.99), seconds};
  return {which == "max" ? 100.0 : 50.0, seconds};
}

Index Load::requests_for(Index cases) const {
  Index least = std::max<Index>(20, 4 * clients);
  for (const LatencyLimit& limit : latencies) {
    // With fewer, the percentile would be the slowest answer by another name.
    const Index needed = limit.percentile == 100 ? 1 : whole(100 / (100 - limit.percentile));
    if (requests && *requests < needed) {
      throw UsageError(
          fmt::format("{} needs at least {} requests, not {}", name_of(limit), needed, *requests));
    }
    least = std::max(least, needed);
  }
  return requests.value_or(ceil_div(least, cases) * cases);
}

double Service::latency(double percentile) const {
  std::vector<double> sorted = latencies;
  std::ranges::sort(sorted);
  return sorted.at(whole(percentile / 100 * static_cast<double>(sorted.size())) - 1);
}

std::vector<Check> hold_to_limits(const Service& service, const Load& load) {
  std::vector<Check> checks;
  for (const LatencyLimit& limit : load.latencies) {
    const double seconds = service.latency(limit.percentile);
    checks.push_back(
        {"latency " + name_of(limit), verdict_if(seconds <= limit.seconds),
         fmt::format("{}; the most is {}", time_text(seconds), time_text(limit.seconds))});
  }
  const auto add_rate = [&](const char* name, Index count, std::optional<double> least) {
    if (!least) return;
    const double rate = static_cast<double>(count) / service.seconds;
    checks.push_back(
        {name, verdict_if(rate >= *least), fmt::format("{:.2f}; the least is {:g}", rate, *least)});
    if (count == 0)
      checks.back() = {name, Verdict::unjudged, "the server counted no generated tokens"};
  };
  add_rate("tokens per second", service.tokens, load.tokens_per_second);
  add_rate("requests per second", std::ssize(service.latencies), load.requests_per_second);
  return checks;
}

}  // namespace opdiff::regression
