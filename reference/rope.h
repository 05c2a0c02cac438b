#pragma once

#include <opdiff/ops/rope.h>
#include <opdiff/reference/matrix.h>

namespace opdiff {

/// The angle per position of a pair, before any scaling and after it.
double unscaled_frequency(const Rope& rope, Index pair);
double rope_frequency(const Rope& rope, Index pair);

/// The angles of one call. Throws `UsageError` for a position out of range.
class Rotation {
 public:
  Rotation(const Rope& rope, const Tensors& inputs);

  /// Rotates consecutive tokens in place. `heads` has a row for each head of each.
  void apply(Index first_token, Index tokens, Matrix& heads) const;

 private:
  Rope rope_;
  Tensor cos_;  ///< [tokens, pairs]
  Tensor sin_;
};

/// Calls `visit(pair, first, second)` for the channels of each pair, in a loop that vectorises.
template <class Visit>
void for_each_pair(const Rope& rope, const Visit& visit) {
  const Index pairs = rope.pairs();
  const Index in_halves = rope.pairing == Pairing::half ? pairs : 0;
#pragma omp simd
  for (Index i = 0; i < in_halves; ++i) visit(i, i, i + pairs);
#pragma omp simd
  for (Index i = in_halves; i < pairs; ++i) visit(i, 2 * i, (2 * i) + 1);
}

/// The results in fp64.
Tensors rope_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
