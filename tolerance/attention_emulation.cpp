#include <opdiff/tolerance/attention_emulation.h>

#include <opdiff/tolerance/margins.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace opdiff {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

using Moment = AttentionArithmetic::Moment;

double serial_total(const MatrixView& row, DType steps) {
  if (steps != DType::fp32) return row.sum();  // kernels with 16-bit steps still sum in fp32
  float total = 0;
  for (Index i = 0; i < row.cols(); ++i) total += static_cast<float>(row(0, i));
  return total;
}

/// Attention to the keys in `span` alone.
AttentionSample::Results attend_span(const Matrix& scores, const std::vector<KeyRange>& visible,
                                     const Matrix& v, const KeyRange& span,
                                     const AttentionArithmetic& arithmetic) {
  Matrix p = Matrix::Zero(scores.rows(), span.size());
  Column divisors = Column::Ones(scores.rows());
  Matrix lse = Matrix::Constant(scores.rows(), 1, minus_infinity);
  for (Index i = 0; i < scores.rows(); ++i) {
    const Index first = std::max(visible[i].first, span.first);
    const Index count = std::min(visible[i].end, span.end) - first;
    if (count <= 0) continue;
    const auto row = scores.row(i).segment(first, count);
    const double top = row.maxCoeff();
    const Matrix below_top = rounded({arithmetic.steps}, (row - top).max(-300));
    Matrix weights = rounded({arithmetic.steps}, below_top.exp() * (1 + arithmetic.exp_error));
    if (arithmetic.moment == Moment::summed_rounded)
      weights = rounded(arithmetic.probabilities, weights);
    const double total = serial_total(weights, arithmetic.steps);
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
// each head costs a pass over its keys.
AttentionSample::AttentionSample(const Attention& attention, const Tensors& inputs)
    : scale_(attention.resolved_scale()) {
  std::vector<Index> live;
  for (Index query = 0; query < attention.q_len; ++query) {
    if (attention.visible_keys(query).size() > 0) live.push_back(query);
  }
  const std::vector<Index> heads =
      evenly_spaced(attention.batch * attention.heads,
                    std::max<Index>(2, ceil_div(margins::sample_rows, std::ssize(live))));
  const std::vector<Index> picks =
      evenly_spaced(std::ssize(live), ceil_div(margins::sample_rows, std::ssize(heads)));
  const KeyRange keys = {attention.visible_keys(live.front()).first,
                         attention.visible_keys(live.back()).end};

  for (const Index index : heads) {
    const Index batch = index / attention.heads;
    const Index head = index % attention.heads;
    const auto keys_of = [&](std::string_view name) {
      return to_matrix(
          inputs[name][batch][head / attention.kv_groups].slice(0, keys.first, keys.size()));
    };
    Head sampled{Matrix(picks.size(), attention.dim), keys_of("k").transpose(), keys_of("v")};
    for (Index i = 0; i < std::ssize(picks); ++i) {
      const Index query = live[picks[i]];
      const KeyRange visible = attention.visible_keys(query);
      sampled.q.row(i) = to_matrix(inputs["q"][batch][head][query]);
      sampled.visible.push_back({visible.first - keys.first, visible.end - keys.first});
      rows_.push_back((index * attention.q_len) + query);
    }
    heads_.push_back(std::move(sampled));
  }
}

Matrix AttentionSample::scores_of(const Head& head, const AttentionArithmetic& arithmetic) const {
  const bool scale_first = arithmetic.scaled_q != DType::fp64;
  const Matrix q = rounded(arithmetic.q_and_k,
                           rounded({arithmetic.scaled_q}, head.q * (scale_first ? scale_ : 1)));
  const Matrix products =
      arithmetic.q_and_k.dtype == DType::fp64
          ? arithmetic.scores_sum.multiply(q, head.keys_as_columns)
          : arithmetic.scores_sum.multiply(q, rounded(arithmetic.q_and_k, head.keys_as_columns));
  return rounded({arithmetic.steps},
                 rounded({arithmetic.steps}, products) * (scale_first ? 1 : scale_));
}

AttentionSample::Results AttentionSample::emulate(const AttentionArithmetic& arithmetic) const {
  Results results{Matrix(rows_.size(), heads_[0].q.cols()), Matrix(rows_.size(), 1)};
  Index row = 0;
  for (const Head& head : heads_) {
    const Matrix scores = scores_of(head, arithmetic);
    // Only tf32 is narrower than the format that v is stored in.
    const bool rounds_v = arithmetic.probabilities.dtype == DType::tf32;
    const Matrix rounded_v = rounds_v ? rounded(arithmetic.probabilities, head.v) : Matrix();
    const Index queries = head.q.rows();
    Results total{Matrix::Zero(queries, head.q.cols()),
                  Matrix::Constant(queries, 1, minus_infinity)};
    const Index step = ceil_div(scores.cols(), arithmetic.splits);
    for (Index first = 0; first < scores.cols(); first += step) {
      merge(total, attend_span(scores, head.visible, rounds_v ? rounded_v : head.v,
                               {first, std::min(first + step, scores.cols())}, arithmetic));
    }
    results.out.middleRows(row, queries) = total.out;
    results.lse.middleRows(row, queries) = total.lse;
    row += queries;
  }
  return results;
}

}  // namespace opdiff
