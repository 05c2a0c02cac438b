#include <opdiff/reference/attention.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/ops/attention_storage.h>
#include <opdiff/reference/arrays.h>
#include <opdiff/reference/exponential.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

constexpr Index tile_queries = 48;
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Turns a row of scores into probabilities, and returns the sum of exp(score - top).
double softmax(Eigen::Map<Matrix> scores, double top, double sink) {
  // A key that is seen keeps some weight, however little.
  static const double least = std::exp(-largest_exponent);
  const double sum =
      exponentiate(scores.data(), scores.data(), scores.size(), top, least) + std::exp(sink - top);
  set(scores, scores / sum);
  return sum;
}

/// One KV head of one sequence.
struct Keys {
  const Sequence& sequence;
  Panels k_transposed;
  Panels v;
  TileObserver observer;
};

Keys read_keys(const AttentionCall& call, const Sequence& sequence, Index kv_head,
               const HeadObserver& observer, DType precision) {
  const Matrix k = to_matrix(call.keys("k", sequence, kv_head));
  Matrix v = to_matrix(call.keys("v", sequence, kv_head));
  if (call.v_scale != 1) v *= call.v_scale;
  return {sequence,
          {transposed(k), precision},
          {strided(v), precision},
          observer ? observer(k, v) : nullptr};
}

void attend_tile(const AttentionCall& call, const Keys& all, Index head, Index first_query,
                 const Tensors& results) {
  const Attention& attention = call.attention;
  const Sequence& sequence = all.sequence;
  const Index queries = std::min(tile_queries, sequence.q_len - first_query);
  const Index first_row = call.row_of(sequence, head, first_query);
  const KeyRange keys = {attention.visible_keys(sequence, first_query).first,
                         attention.visible_keys(sequence, first_query + queries - 1).end};
  if (keys.size() == 0) return;

  const Matrix q = to_matrix(call.queries(sequence, head).slice(0, first_query, queries));
  Matrix p = Matrix::Zero(queries, keys.size());
  multiply_add(evaluated(q * call.score_scale()), all.k_transposed, p, 0, keys.first);
  if (attention.softcap) p = *attention.softcap * (p / *attention.softcap).tanh();
  Column top = Column::Zero(queries);
  Column top_probabilities = Column::Zero(queries);
  for (Index i = 0; i < queries; ++i) {
    const KeyRange visible = attention.visible_keys(sequence, first_query + i);
    p.row(i).head(visible.first - keys.first) = 0;
    p.row(i).tail(keys.end - visible.end) = 0;
    if (visible.size() == 0) continue;
    Eigen::Map<Matrix> scores(&p(i, visible.first - keys.first), 1, visible.size());
    subtract_distances(call.slopes[head],
                       attention.own_key(sequence, first_query + i) - visible.first, scores.data(),
                       scores.size());
    top[i] = std::max(row_maxima(scores)[0], call.sinks[head]);
    const double sum = softmax(scores, top[i], call.sinks[head]);
    top_probabilities[i] = 1 / sum;
    results["lse"].as<double>()[first_row + i] = top[i] + std::log(sum);
  }
  multiply_add(p, all.v, as_matrix(results["out"]).middleRows(first_row, queries), keys.first);
  if (all.observer)
    all.observer(
        {sequence, head, first_row, first_query, keys.first, q, all.v, p, top, top_probabilities});
}

}  // namespace

AttentionCall::AttentionCall(const Attention& settings, const Tensors& stored)
    : attention(settings),
      inputs(dense_inputs(settings, stored)),
      sequences(sequences_of(settings, stored)),
      slopes(attention.alibi ? read_values(stored["alibi_slopes"])
                             : std::vector(attention.heads, 0.0)),
      sinks(attention.sinks ? read_values(stored["sinks"])
                            : std::vector(attention.heads, minus_infinity)) {
  for (const auto& [name, scale] :
       {std::pair("q_scale", &q_scale), {"k_scale", &k_scale}, {"v_scale", &v_scale}}) {
    if (const Tensor* given = stored.find(name)) *scale = read_values(*given)[0];
  }
}

Shape AttentionCall::row_shape() const {
  return {attention.varlen ? 1 : attention.batch, attention.heads, attention.q_len};
}

Index AttentionCall::row_of(const Sequence& sequence, Index head, Index query) const {
  return ((sequence.q_batch * attention.heads + head) * attention.q_len) + sequence.q_first + query;
}

Tensor AttentionCall::queries(const Sequence& sequence, Index head) const {
  return inputs["q"][sequence.q_batch][head].slice(0, sequence.q_first, sequence.q_len);
}

Tensor AttentionCall::keys(std::string_view name, const Sequence& sequence, Index kv_head) const {
  return inputs[name][sequence.kv_batch][kv_head].slice(0, sequence.kv_first, sequence.kv_len);
}

void subtract_distances(double slope, Index own_key, double* scores, Index count) {
  for (Index key = 0; key < count && slope != 0; ++key)
    scores[key] -= slope * static_cast<double>(std::abs(own_key - key));
}

Matrix AttentionTile::weigh(const MatrixView& weights, const Panels& rows) const {
  Matrix sums = Matrix::Zero(weights.rows(), rows.columns());
  multiply_add(weights, rows, sums, first_key);
  return sums;
}

Tensors attend(const AttentionCall& call, const HeadObserver& observer, DType precision) {
  const Attention& attention = call.attention;
  Shape shape = call.row_shape();
  Tensors results;
  results.assign("lse", Tensor::empty(DType::fp64, shape));
  shape.push_back(attention.value_dim());
  results.assign("out", Tensor::empty(DType::fp64, shape));
  auto out = as_matrix(results["out"]);
  parallel_ranges(out.rows(), ceil_div(1 << 18, out.cols()),
                  [&](Index first, Index rows) { out.middleRows(first, rows) = 0; });
  auto lse = as_matrix(results["lse"]);
  for (Index row = 0; row < lse.rows(); ++row) lse.row(row) = call.sinks[row % attention.heads];

  const auto attend_head = [&](Index index) {
    const Sequence& sequence = call.sequences[index / attention.kv_heads()];
    const Index kv_head = index % attention.kv_heads();
    if (sequence.q_len == 0 || sequence.kv_len == 0) return;
    const Keys keys = read_keys(call, sequence, kv_head, observer, precision);
    const Index tiles = ceil_div(sequence.q_len, tile_queries);
    parallel_for(attention.kv_groups * tiles, [&](Index job) {
      attend_tile(call, keys, (kv_head * attention.kv_groups) + (job / tiles),
                  job % tiles * tile_queries, results);
    });
  };
  // Small heads are not worth waking a thread for.
  parallel_ranges(attention.batch * attention.kv_heads(),
                  ceil_div(ceil_div(1 << 13, attention.q_len), attention.kv_len),
                  [&](Index first, Index count) {
                    for (Index index = first; index < first + count; ++index) attend_head(index);
                  });
  return results;
}

Tensor lse_as_stored(const Attention& attention, const Tensor& dense) {
  const Tensor lse = copy_of(dense);
  as_matrix(lse) *= attention.lse_factor();
  return attention.varlen ? lse[0] : lse;
}

Tensors attention_reference(const Case& c, const Tensors& inputs) {
  const auto attention = read<Attention>(c);
  const Tensors dense = attend({attention, inputs}, nullptr);
  Tensors results;
  results.assign("out", contiguous(stored_view(attention, dense["out"])));
  if (attention.lse) results.assign("lse", lse_as_stored(attention, dense["lse"]));
  return results;
}

}  // namespace opdiff
