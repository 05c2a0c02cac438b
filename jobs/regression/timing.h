// How long a kernel takes. Nothing here judges its results.
#pragma once

#include <opdiff/check/operators.h>
#include <opdiff/jobs/gate/median.h>
#include <opdiff/targets/target.h>

namespace opdiff {

/// The median seconds of one call of the kernel alone, after a warm-up. It measures for about
/// `budget` seconds, and takes three samples however long they last. Throws `UsageError` if the
/// kernel declines the case, and whatever the kernel throws.
double seconds_per_call(const Operator& op, const Kernel& kernel, const Case& c,
                        double budget = 0.2, Cache cache = Cache::cold);

/// Lays the inputs out as the kernel takes them.
Timer timer_for(const Operator& op, const Kernel& kernel, const Case& c, const Tensors& inputs);

/// Warms the kernel up, and gives the least seconds that a call took meanwhile.
double warm_up(const Timer& timer, Cache cache);

/// The calls that make up one sample: enough to be timed well, yet so few that most samples escape
/// the scheduler's interruptions.
Index calls_per_sample(double seconds_each);

}  // namespace opdiff
