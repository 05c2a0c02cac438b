#pragma once

#include <opdiff/core/tensor.h>

#include <string_view>

namespace opdiff {

/// One machine's share of a run.
struct Shard {
  Index index = 0;  ///< from 0
  Index count = 1;

  /// Whether the item at that place in the whole run's order is this shard's.
  [[nodiscard]] bool owns(Index place) const { return place % count == index; }
  /// "I/N", with I from 1.
  [[nodiscard]] std::string text() const;
};

/// Reads "I/N", or "slurm", "mpi" or "auto" to take it from the launcher's variables. Throws
/// `UsageError`.
Shard parse_shard(std::string_view text);

}  // namespace opdiff
