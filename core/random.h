#pragma once

#include <opdiff/core/tensor.h>

#include <cstdint>
#include <string_view>

namespace opdiff {

/// Random values that are a pure function of a name and an index: Philox, then only the operations
/// that IEEE 754 defines exactly. They are the same bits on every machine.
class Random {
 public:
  explicit Random(std::string_view name);

  /// An independent stream.
  [[nodiscard]] Random stream(std::string_view label) const;

  [[nodiscard]] std::uint32_t bits(Index index) const;
  [[nodiscard]] Index below(Index index, Index bound) const;  ///< in [0, bound); bound <= 2^32
  [[nodiscard]] double uniform(Index index) const;            ///< in (0, 1)
  [[nodiscard]] double sign(Index index) const;               ///< -1 or 1

  /// The numbers in [0, count), in a random order.
  [[nodiscard]] std::vector<Index> shuffled(Index count) const;

  /// `uniform` for the indices [first, first + count).
  void fill_uniform(Index first, Index count, double* values) const;
  /// The standard normal quantiles, to 0.2%, of what `fill_uniform` gives.
  void fill_normal(Index first, Index count, double* values) const;

 private:
  explicit Random(std::uint64_t key) : key_(key) {}

  std::uint64_t key_;
};

}  // namespace opdiff
