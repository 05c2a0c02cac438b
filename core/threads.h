#pragma once

#include <opdiff/core/tensor.h>

#include <functional>

namespace opdiff {

/// Caps the threads that opdiff uses; 0 lifts the cap. Call it while no case is running.
void limit_threads(int count);
int thread_count();

void parallel_for(Index count, const std::function<void(Index)>& body);

/// Calls `body(first, count)` on pieces of [0, size). The pieces depend on `piece` alone, never on
/// the thread count, so that results have the same bits however many threads there are.
void parallel_ranges(Index size, Index piece, const std::function<void(Index, Index)>& body);

}  // namespace opdiff
