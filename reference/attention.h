#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

/// A few queries of one head, with the keys that any of them sees.
struct AttentionTile {
  Index first_row;  ///< among all batch * heads * q_len rows
  Index first_query;
  MatrixView q;
  MatrixView k;
  MatrixView v;
  MatrixView probabilities;  ///< 0 where masked
  const Column& top_scores;  ///< 0 for a query that sees no key
};

/// Called once per tile, from any thread. Tiles in which no query sees a key are left out.
using TileObserver = std::function<void(const AttentionTile&)>;

/// "out" and "lse" in fp64. It holds the scores of one tile of queries at a time, so its memory
/// grows linearly with the lengths.
Tensors attend(const Attention& attention, const Tensors& inputs, const TileObserver& observer);

Tensors attention_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
