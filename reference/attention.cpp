#include <opdiff/reference/attention.h>

#include <opdiff/core/threads.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

constexpr Index tile_queries = 64;

/// Turns a row of scores into probabilities, and returns the log of the sum of exp(score - top).
double softmax(Eigen::Map<Column> scores, double top) {
  constexpr double negligible = -300;  // weighs nothing, and spares slow subnormal results
  scores = (scores - top).max(negligible).exp();
  const double sum = scores.sum();
  scores /= sum;
  return std::log(sum);
}

}  // namespace

Tensors attend(const Attention& attention, const Tensors& inputs, const TileObserver& observer) {
  Tensors results;
  results.assign("out", Tensor::empty(DType::fp64, inputs["q"].shape));
  results.assign("lse",
                 Tensor::empty(DType::fp64, {attention.batch, attention.heads, attention.q_len}));
  auto out = as_matrix(results["out"]);
  auto lse = Eigen::Map<Column>(results["lse"].as<double>(), out.rows());
  out = 0;
  lse = -std::numeric_limits<double>::infinity();

  const auto attend_tile = [&](Index batch, Index head, Index first_query, const Matrix& all_k,
                               const Matrix& all_v) {
    const Index queries = std::min(tile_queries, attention.q_len - first_query);
    const Index first_row = ((batch * attention.heads + head) * attention.q_len) + first_query;
    const KeyRange keys = {attention.visible_keys(first_query).first,
                           attention.visible_keys(first_query + queries - 1).end};
    if (keys.size() == 0) return;
    const Matrix q = to_matrix(inputs["q"][batch][head].slice(0, first_query, queries));
    const auto k = all_k.middleRows(keys.first, keys.size());
    const auto v = all_v.middleRows(keys.first, keys.size());

    Matrix p = multiply_transposed(q, k);
    p *= attention.resolved_scale();
    Column top = Column::Zero(queries);
    for (Index i = 0; i < queries; ++i) {
      const KeyRange visible = attention.visible_keys(first_query + i);
      p.row(i).head(visible.first - keys.first) = 0;
      p.row(i).tail(keys.end - visible.end) = 0;
      if (visible.size() == 0) continue;
      const Eigen::Map<Column> scores(&p(i, visible.first - keys.first), visible.size());
      top[i] = scores.maxCoeff();
      lse[first_row + i] = top[i] + softmax(scores, top[i]);
    }
    out.middleRows(first_row, queries) = multiply(p, v);
    if (observer) observer({first_row, first_query, q, k, v, p, top});
  };

  const Index tiles = ceil_div(attention.q_len, tile_queries);
  parallel_for(attention.batch * attention.kv_heads(), [&](Index index) {
    const Index batch = index / attention.kv_heads();
    const Index kv_head = index % attention.kv_heads();
    const Matrix k = to_matrix(inputs["k"][batch][kv_head]);
    const Matrix v = to_matrix(inputs["v"][batch][kv_head]);
    parallel_for(attention.kv_groups * tiles, [&](Index job) {
      attend_tile(batch, (kv_head * attention.kv_groups) + (job / tiles),
                  job % tiles * tile_queries, k, v);
    });
  });
  return results;
}

Tensors attention_reference(const Case& c, const Tensors& inputs) {
  return attend(read<Attention>(c), inputs, nullptr);
}

}  // namespace opdiff
