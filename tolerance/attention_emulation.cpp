#include <opdiff/tolerance/attention_emulation.h>

#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

namespace opdiff {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

using Moment = AttentionArithmetic::Moment;

double serial_total(double first, const MatrixView& row, DType steps) {
  if (steps != DType::fp32)
    return first + row.sum();  // kernels with 16-bit steps still sum in fp32
  auto total = static_cast<float>(first);
  for (Index i = 0; i < row.cols(); ++i) total += static_cast<float>(row(0, i));
  return total;
}

/// Attention to a sink and to the keys in `span` alone.
AttentionSample::Results attend_span(const Matrix& scores, const std::vector<KeyRange>& visible,
                                     const Matrix& v, const KeyRange& span, double sink,
                                     const AttentionArithmetic& arithmetic) {
  Matrix p = Matrix::Zero(scores.rows(), span.size());
  Column divisors = Column::Ones(scores.rows());
  Matrix lse = Matrix::Constant(scores.rows(), 1, sink);
  for (Index i = 0; i < scores.rows(); ++i) {
    const Index first = std::max(visible[i].first, span.first);
    const Index count = std::min(visible[i].end, span.end) - first;
    if (count <= 0) continue;
    const auto row = scores.row(i).segment(first, count);
    const double top = std::max(row.maxCoeff(), sink);
    const Matrix below_top = rounded({arithmetic.steps}, (row - top).max(-300));
    Matrix weights = rounded({arithmetic.steps}, below_top.exp() * (1 + arithmetic.exp_error));
    if (arithmetic.moment == Moment::summed_rounded)
      weights = rounded(arithmetic.probabilities, weights);
    const double total = serial_total(std::exp(sink - top), weights, arithmetic.steps);
    if (arithmetic.moment == Moment::normalised) {
      weights /= total;
    } else {
      divisors[i] = total;
    }
    p.row(i).segment(first - span.first, count) = rounded(arithmetic.probabilities, weights);
    lse(i, 0) = top + std::log(total);
  }
  const Matrix sums = arithmetic.values_sum.multiply(p, v.middleRows(span.first, span.size()));
  return {rounded({arithmetic.partial_outputs}, sums.colwise() / divisors), lse};
}

/// With the error of rounding codes once they are scaled, and the scale taken out again.
Matrix dequantised(const Matrix& codes, double scale, const AttentionArithmetic& arithmetic) {
  return rounded({arithmetic.dequantised}, codes * scale) / scale;
}

/// Adds the attention to further keys, as split-KV kernels do.
void merge(AttentionSample::Results& total, const AttentionSample::Results& part) {
  for (Index i = 0; i < part.lse.rows(); ++i) {
    if (part.lse(i) == minus_infinity) continue;
    const double top = std::max(total.lse(i), part.lse(i));
    const double old_weight = std::exp(total.lse(i) - top);
    const double new_weight = std::exp(part.lse(i) - top);
    const double sum = old_weight + new_weight;
    total.out.row(i) = (old_weight * total.out.row(i) + new_weight * part.out.row(i)) / sum;
    total.lse(i) = top + std::log(sum);
  }
}

}  // namespace

// Queries are spread over all that see a key, and dealt out to as few heads as gives enough rows:
// each head costs a pass over its keys. The sequence with the most keys is among them.
AttentionSample::AttentionSample(const AttentionCall& call) : call_(call) {
  const Attention& attention = call.attention;
  const auto live_in = [&](const Sequence& sequence) {
    std::vector<Index> live;
    for (Index query = 0; query < sequence.q_len; ++query) {
      if (attention.visible_keys(sequence, query).size() > 0) live.push_back(query);
    }
    return live;
  };
  std::vector<Sequence> sequences = call.sequences;
  std::erase_if(sequences, [](const Sequence& sequence) {
    return sequence.q_len == 0 || sequence.kv_len == 0;
  });
  if (sequences.empty()) return;
  std::ranges::sort(sequences, {}, [](const Sequence& sequence) {
    return std::tuple(-sequence.kv_len, sequence.q_batch, sequence.q_first);
  });
  const std::vector<Index> heads = evenly_spaced(
      std::ssize(sequences) * attention.heads,
      std::max<Index>(2, ceil_div(margins::sample_rows, std::ssize(live_in(sequences[0])))));
  for (const Index index : heads) {
    const Sequence& sequence = sequences[index / attention.heads];
    const Index head = index % attention.heads;
    const std::vector<Index> live = live_in(sequence);
    const std::vector<Index> picks =
        evenly_spaced(std::ssize(live), ceil_div(margins::sample_rows, std::ssize(heads)));
    const KeyRange keys = {attention.visible_keys(sequence, live.front()).first,
                           attention.visible_keys(sequence, live.back()).end};
    const auto keys_of = [&](std::string_view name) {
      return to_matrix(
          call.keys(name, sequence, head / attention.kv_groups).slice(0, keys.first, keys.size()));
    };
    Head sampled{
        Matrix(picks.size(), attention.dim), keys_of("k").transpose(), keys_of("v"), {}, {}, head};
    for (Index i = 0; i < std::ssize(picks); ++i) {
      const Index query = live[picks[i]];
      const KeyRange visible = attention.visible_keys(sequence, query);
      sampled.q.row(i) = to_matrix(call.queries(sequence, head)[query]);
      sampled.visible.push_back({visible.first - keys.first, visible.end - keys.first});
      sampled.own_keys.push_back(attention.own_key(sequence, query) - keys.first);
      rows_.push_back(call.row_of(sequence, head, query));
    }
    heads_.push_back(std::move(sampled));
  }
}

Matrix AttentionSample::scores_of(const Head& head, const AttentionArithmetic& arithmetic) const {
  const bool scale_first = arithmetic.scaled_q != DType::fp64;
  const double scale = call_.score_scale();
  Matrix scores;
  if (arithmetic.dequantised != DType::fp64) {
    scores = multiply(dequantised(head.q, call_.q_scale, arithmetic),
                      dequantised(head.keys_as_columns, call_.k_scale, arithmetic));
  } else {
    const Matrix q = rounded(arithmetic.q_and_k,
                             rounded({arithmetic.scaled_q}, head.q * (scale_first ? scale : 1)));
    scores =
        arithmetic.q_and_k.dtype == DType::fp64
            ? arithmetic.scores_sum.multiply(q, head.keys_as_columns)
            : arithmetic.scores_sum.multiply(q, rounded(arithmetic.q_and_k, head.keys_as_columns));
  }
  const auto step = [&](Matrix values) { return rounded({arithmetic.steps}, std::move(values)); };
  scores = step(step(scores) * (scale_first ? 1 : scale));
  if (const std::optional<double> cap = call_.attention.softcap)
    scores = step(*cap * step(rounded(arithmetic.tanh, step(scores / *cap).tanh())));
  if (!call_.attention.alibi) return scores;
  for (Index i = 0; i < scores.rows(); ++i)
    subtract_distances(call_.slopes[head.index], head.own_keys[i], scores.row(i).data(),
                       scores.cols());
  return step(scores);
}

AttentionSample::Results AttentionSample::emulate(const AttentionArithmetic& arithmetic) const {
  const Index width = call_.attention.value_dim();
  Results results{Matrix(rows_.size(), width), Matrix(rows_.size(), 1)};
  Index row = 0;
  for (const Head& head : heads_) {
    const Matrix scores = scores_of(head, arithmetic);
    // Only tf32 is narrower than the format that v is stored in.
    Matrix rounded_v;
    if (arithmetic.probabilities.dtype == DType::tf32)
      rounded_v = rounded(arithmetic.probabilities, head.v);
    if (arithmetic.dequantised != DType::fp64)
      rounded_v = dequantised(head.v, call_.v_scale, arithmetic);
    const Index queries = head.q.rows();
    Results total{Matrix::Zero(queries, width), Matrix::Constant(queries, 1, minus_infinity)};
    const Index step = ceil_div(scores.cols(), arithmetic.splits);
    for (Index first = 0; first < scores.cols(); first += step) {
      merge(total, attend_span(scores, head.visible, rounded_v.size() > 0 ? rounded_v : head.v,
                               {first, std::min(first + step, scores.cols())},
                               first == 0 ? call_.sinks[head.index] : minus_infinity, arithmetic));
    }
    results.out.middleRows(row, queries) = total.out * call_.v_scale;
    results.lse.middleRows(row, queries) = total.lse * call_.attention.lse_factor();
    row += queries;
  }
  return results;
}

}  // namespace opdiff
