// A Google Benchmark program whose output has all that such files can hold. With WORK=110 in the
// environment, `sum` does a tenth more.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <numeric>
#include <vector>

namespace {

void sum(benchmark::State& state) {
  const char* percent = std::getenv("WORK");
  const std::vector<float> values(
      state.range(0) * (percent != nullptr ? std::atol(percent) : 100) / 100, 1);
  while (state.KeepRunning()) {
    float total = std::accumulate(values.begin(), values.end(), 0.0F);
    benchmark::DoNotOptimize(total);
  }
  state.SetBytesProcessed(state.iterations() * state.range(0) * 4);
  state.SetComplexityN(state.range(0));
  state.counters["nothing"] = 0;  // whose coefficient of variation is written as NaN
}

void broken(benchmark::State& state) { state.SkipWithError("no device"); }

}  // namespace

BENCHMARK(sum)->Arg(10000)->Arg(100000)->Unit(benchmark::kMicrosecond)->Complexity();
BENCHMARK(broken);
BENCHMARK_MAIN();
