#include <opdiff/jobs/regression/measure.h>

#include <opdiff/core/stopwatch.h>
#include <opdiff/core/threads.h>
#include <opdiff/jobs/regression/timing.h>
#include <opdiff/targets/module.h>
#include <opdiff/targets/timer.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <thread>

namespace opdiff::regression {
namespace {

/// A unit of a gauge's work takes some microseconds. Changing one makes stored gauges look like a
/// change of load, so it needs a new name.
struct Gauge {
  const char* name;
  void (*work)(Index units);
};

void keep(float value) { [[maybe_unused]] const volatile float kept = value; }

/// Enough chains to fill the core, so that a busy sibling thread shows.
void multiply(Index units) {
  std::array<float, 48> chains{};
  std::iota(chains.begin(), chains.end(), 0.0F);
  for (Index step = 0; step < 1000 * units; ++step) {
    for (float& chain : chains) chain = (chain * 0.5F) + 1;
  }
  keep(std::reduce(chains.begin(), chains.end()));
}

void multiply_on_all_cores(Index units) {
  std::vector<std::jthread> others;
  for (int i = 1; i < thread_count(); ++i) others.emplace_back(multiply, units);
  multiply(units);
}

void read_memory(Index units) {
  constexpr Index words = 8192;
  static const std::vector<std::uint64_t> memory(past_host_caches() / 8, 1);
  static Index turn = 0;
  std::uint64_t sum = 0;
  for (Index unit = 0; unit < units; ++unit) {
    const auto first = memory.begin() + (words * (turn++ % (std::ssize(memory) / words)));
    sum = std::reduce(first, first + words, sum);
  }
  keep(static_cast<float>(sum));
}

constexpr std::array<Gauge, 3> all_gauges = {{{"arithmetic", multiply},
                                              {"arithmetic on all cores", multiply_on_all_cores},
                                              {"memory", read_memory}}};

/// Its samples last as long as the kernel's, so that they are interrupted as often.
Entrant entrant_for(const Gauge& gauge, double sample_seconds) {
  const Timer timer = [work = gauge.work](Index units, Cache /*cache*/) {
    const Stopwatch stopwatch;
    work(units);
    return stopwatch.seconds();
  };
  constexpr Index units = 100;
  double least = timer(units, Cache::cold);
  for (int i = 0; i < 8; ++i) least = std::min(least, timer(units, Cache::cold));
  const double seconds = std::clamp(sample_seconds, 1e-3, 20e-3);
  return {timer, std::max<Index>(static_cast<Index>(units * seconds / least), 1)};
}

}  // namespace

const Runner& runner() {
  static const Runner* const loaded = reinterpret_cast<decltype(&opdiff_runner)>(module_symbol(
      find_module(
          "benchmark",
          "opdiff was built without Google Benchmark; install libbenchmark-dev and build again"),
      "opdiff_runner"))();
  return *loaded;
}

Rounds::Rounds(const std::vector<Timer>& kernels, Cache cache, Gauges gauges)
    : kernels_(kernels.size()), cache_(cache) {
  double longest = 0;
  for (const Timer& timer : kernels) longest = std::max(longest, warm_up(timer, cache));
  // Both get as many calls, or the first call's chill would weigh more on one.
  const Index calls = calls_per_sample(longest);
  const double sample_seconds = longest * static_cast<double>(calls);
  for (const Timer& timer : kernels) entrants_.push_back({timer, calls});
  for (const Gauge& gauge : all_gauges) {
    if (gauges == Gauges::on) entrants_.push_back(entrant_for(gauge, sample_seconds));
  }
  seconds_.resize(entrants_.size());
  best_.resize(entrants_.size(), std::numeric_limits<double>::infinity());
  // The median of three sheds one interruption. A long sample is never free of them.
  samples_ = sample_seconds < 5e-3 ? 3 : 1;
}

void Rounds::extend(double seconds, Index least) {
  for (const Stopwatch stopwatch;
       std::ssize(seconds_[0]) < least || stopwatch.seconds() < seconds;) {
    const auto samples = runner().round(entrants_, samples_, cache_);
    for (std::size_t i = 0; i < samples.size(); ++i) {
      seconds_[i].push_back(median(samples[i]));
      best_[i] = std::min(best_[i], std::ranges::min(samples[i]));
    }
  }
}

void Rounds::describe(std::size_t kernel, Series& series) const {
  series.seconds = seconds_[kernel];
  series.calls = entrants_[kernel].calls;
  series.disturbance = 1;
  for (std::size_t i = kernels_; i < seconds_.size(); ++i) {
    const double usual = std::exp(summarise(seconds_[i]).centre);
    series.gauges[all_gauges.at(i - kernels_).name] = usual;
    series.disturbance = std::max(series.disturbance, usual / best_[i]);
  }
}

std::vector<double> Rounds::ratios() const {
  std::vector<double> ratios(seconds_[0].size());
  std::ranges::transform(seconds_[0], seconds_[1], ratios.begin(), std::divides());
  return ratios;
}

}  // namespace opdiff::regression
