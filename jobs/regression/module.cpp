#include <opdiff/jobs/regression/runner.h>

#include <benchmark/benchmark.h>

#include <array>
#include <sstream>

namespace opdiff::regression {
namespace {

class Collector : public benchmark::BenchmarkReporter {
 public:
  explicit Collector(std::size_t entrants) : samples(entrants) {}

  bool ReportContext(const Context& /*context*/) override { return true; }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      samples.at(run.family_index)
          .push_back(run.real_accumulated_time / static_cast<double>(run.iterations));
    }
  }

  std::vector<std::vector<double>> samples;
};

std::vector<std::vector<double>> round(const std::vector<Entrant>& entrants, int samples,
                                       Cache cache) {
  std::exception_ptr error;
  for (const Entrant& entrant : entrants) {
    const auto sample = [&](benchmark::State& state) {
      while (state.KeepRunningBatch(entrant.calls)) {
        try {
          if (!error) state.SetIterationTime(entrant.timer(entrant.calls, cache));
        } catch (...) {
          error = std::current_exception();
        }
      }
    };
    benchmark::RegisterBenchmark("entrant", sample)
        ->UseManualTime()
        ->Iterations(entrant.calls)
        ->Repetitions(samples)
        ->ReportAggregatesOnly(false)
        ->DisplayAggregatesOnly(false);
  }
  Collector collector(entrants.size());
  benchmark::RunSpecifiedBenchmarks(&collector, ".");
  benchmark::ClearRegisteredBenchmarks();
  if (error) std::rethrow_exception(error);
  return collector.samples;
}

std::string empty_report() {
  std::ostringstream text;
  benchmark::JSONReporter reporter;
  reporter.SetOutputStream(&text);
  reporter.ReportContext({});
  reporter.Finalize();
  return text.str();
}

}  // namespace
}  // namespace opdiff::regression

const opdiff::regression::Runner* opdiff_runner() {
  using namespace opdiff::regression;
  // All but the first undo BENCHMARK_* variables, which are meant for other programs.
  static std::array words = {"opdiff",
                             "--benchmark_enable_random_interleaving=true",
                             "--benchmark_out=",
                             "--benchmark_list_tests=false",
                             "--benchmark_min_warmup_time=0",
                             "--benchmark_dry_run=false"};
  int count = words.size();
  benchmark::Initialize(&count, const_cast<char**>(words.data()));
  static const Runner runner{opdiff::regression::round, empty_report};
  return &runner;
}
