#pragma once

#include <opdiff/ops/attention.h>
#include <opdiff/ops/case.h>
#include <opdiff/reference/matrix.h>

#include <functional>

namespace opdiff {

/// One call in dense form, with its scalars read.
struct AttentionCall {
  Attention attention;
  Tensors inputs;
  std::vector<Sequence> sequences;
  double q_scale = 1;
  double k_scale = 1;
  double v_scale = 1;
  std::vector<double> slopes;  ///< by head; 0 without ALiBi
  std::vector<double> sinks;   ///< by head; minus infinity without sinks

  AttentionCall(const Attention& settings, const Tensors& stored);

  /// Of the rows of out, which are [batch, heads, q_len] in dense form.
  [[nodiscard]] Shape row_shape() const;
  [[nodiscard]] Index row_of(const Sequence& sequence, Index head, Index query) const;
  /// What a product of stored q and k is multiplied by.
  [[nodiscard]] double score_scale() const {
    return attention.resolved_scale() * q_scale * k_scale;
  }
  [[nodiscard]] Tensor queries(const Sequence& sequence, Index head) const;
  /// `name` is k or v.
  [[nodiscard]] Tensor keys(std::string_view name, const Sequence& sequence, Index kv_head) const;
};

/// Takes ALiBi's bias off a query's scores. `own_key` is counted from the first of them.
void subtract_distances(double slope, Index own_key, double* scores, Index count);

/// A few queries of one head, with the keys that any of them sees.
struct AttentionTile {
  const Sequence& sequence;
  Index head;
  Index first_row;  ///< among all rows
  Index first_query;
  Index first_key;
  MatrixView q;
  const Panels& v;           ///< of all keys, times its scale
  MatrixView probabilities;  ///< 0 where masked
  const Column& top_scores;  ///< the sink among them; 0 for a query that sees no key
  const Column& top_probabilities;

  /// `weights`, in the shape of the probabilities, times the tile's keys of `rows`.
  [[nodiscard]] Matrix weigh(const MatrixView& weights, const Panels& rows) const;
};

/// Called once per tile, from any thread. Tiles in which no query sees a key are left out.
using TileObserver = std::function<void(const AttentionTile&)>;
/// Gives the observer of one KV head's tiles, from its k and its scaled v.
using HeadObserver = std::function<TileObserver(const Matrix& k, const Matrix& v)>;

/// "out" and "lse" in fp64 and in dense form, the LSE as a natural log. It holds the scores of one
/// tile of queries at a time, so its memory grows linearly with the lengths. `precision` is that of
/// the matrix products.
Tensors attend(const AttentionCall& call, const HeadObserver& observer,
               DType precision = DType::fp64);

/// That LSE as the case has it.
Tensor lse_as_stored(const Attention& attention, const Tensor& dense);

Tensors attention_reference(const Case& c, const Tensors& inputs);

}  // namespace opdiff
