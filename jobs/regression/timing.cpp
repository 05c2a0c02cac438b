#include <opdiff/jobs/regression/timing.h>

#include <opdiff/check/guards.h>
#include <opdiff/core/stopwatch.h>
#include <opdiff/targets/timer.h>

#include <algorithm>
#include <cmath>

namespace opdiff {

double seconds_per_call(const Operator& op, const Kernel& kernel, const Case& c, double budget,
                        Cache cache) {
  const Timer timer = timer_for(op, kernel, c, op.fixtures.inputs_of(c));
  const Index calls = calls_per_sample(warm_up(timer, cache));
  std::vector<double> samples;
  for (const Stopwatch stopwatch; samples.size() < 3 || stopwatch.seconds() < budget;)
    samples.push_back(timer(calls, cache));
  return median(samples) / static_cast<double>(calls);
}

Timer timer_for(const Operator& op, const Kernel& kernel, const Case& c, const Tensors& inputs) {
  const GuardedCall call(kernel.statement.layout.arrange(op.definition.signature(c), c), inputs, 0);
  if (kernel.timer) return kernel.timer(c, call.inputs(), call.outputs());
  return host_timer(call.inputs(), call.outputs(), std::bind_front(kernel.run, c));
}

double warm_up(const Timer& timer, Cache cache) {
  constexpr double seconds = 0.03;
  const Stopwatch stopwatch;
  double least = timer(1, cache);
  while (stopwatch.seconds() < seconds) least = std::min(least, timer(1, cache));
  return least;
}

Index calls_per_sample(double seconds_each) {
  constexpr double seconds = 250e-6;
  return static_cast<Index>(std::clamp(std::ceil(seconds / seconds_each), 1.0, 100.0));
}

}  // namespace opdiff
