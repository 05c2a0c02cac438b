#include <opdiff/tolerance/attention_sizes.h>

#include <atomic>
#include <cmath>

namespace opdiff {
namespace {

/// A subnormal probability errs as a larger normal one would. Those that round to 0 all err the
/// same way, so their loss adds up in full. Beside a sink, all of a row can be subnormal and alike.
void measure_subnormals(const Path& path, bool has_sink, const AttentionTile& tile,
                        const Panels& v_squared, AttentionRoots& sums) {
  const Format& format = format_of(path.operand);
  const double rounding = rounding_floor(format.epsilon());
  const MatrixView& p = tile.probabilities;
  Column normal = Column::Constant(p.rows(), format.smallest_normal());
  if (!may_normalise_first(path)) normal *= tile.top_probabilities;

  Matrix effective(p.rows(), p.cols());
  Matrix lost(p.rows(), p.cols());
  const double plateau = format.epsilon() / std::sqrt(12) / rounding;
  for (Index i = 0; i < p.rows(); ++i) {
    const auto amplified = p.row(i) * (1 / rounding);
    const auto subnormal = amplified.min(plateau * normal[i]);
    set(effective.middleRows(i, 1), p.row(i).max(subnormal).square());
    set(lost.middleRows(i, 1),
        (p.row(i) <= normal[i] * format.epsilon() / 2)
            .select(amplified, 0)
            .max((p.row(i) < (has_sink ? normal[i] : 0)).select(subnormal, 0)));
  }
  set(sums.out({tile.first_row, p.rows()}),
      roots(tile.weigh(effective, v_squared) + tile.weigh(lost, tile.v).square()));
  sums.lse.segment(tile.first_row, p.rows()) =
      (row_sums(effective) + row_sums(lost).square()).sqrt();
}

Panels squared(const Matrix& values, DType precision) {
  return {strided(evaluated(values.square())), precision};
}

/// Squares below `least` count as 0.
void measure_roots(const AttentionTile& tile, const Panels& v_squared, double least,
                   AttentionSizes& sizes) {
  const Index queries = tile.q.rows();
  const Matrix p_squared =
      evaluated(tile.probabilities.unaryExpr([=](double p) { return p * p < least ? 0 : p * p; }));
  set(sizes.plain.out({tile.first_row, queries}), roots(tile.weigh(p_squared, v_squared)));
  sizes.plain.lse.segment(tile.first_row, queries) = row_sums(p_squared).sqrt();
  sizes.keys.segment(tile.first_row, queries) = (tile.top_probabilities > 0).cast<double>();
}

void measure_scores(const AttentionCall& call, const AttentionTile& tile, const Panels& of_keys,
                    AttentionSizes& sizes) {
  const Attention& attention = call.attention;
  const Index queries = tile.q.rows();
  const Matrix k_squared = tile.weigh(tile.probabilities, of_keys);
  for (Index i = 0; i < queries; ++i) {
    const Index keys = attention.visible_keys(tile.sequence, tile.first_query + i).size();
    if (keys == 0) continue;
    const Index row = tile.first_row + i;
    sizes.score_root[row] =
        call.score_scale() * std::sqrt((tile.q.row(i).square() * k_squared.row(i)).sum() /
                                       (attention.sinks ? tile.probabilities.row(i).sum() : 1));
    sizes.top[row] = 1 + std::abs(tile.top_scores[i]);
    if (attention.sinks)
      sizes.top[row] += std::log(tile.top_probabilities[i] / tile.probabilities.row(i).maxCoeff());
    sizes.keys[row] = static_cast<double>(keys);
    sizes.sink_shares[row] =
        tile.top_probabilities[i] * std::exp(call.sinks[tile.head] - tile.top_scores[i]);
    // A tanh made of exponentials errs as 1 does, and a bias may count keys from the first.
    sizes.wide_steps[row] =
        attention.softcap.value_or(0) +
        std::abs(call.slopes[tile.head]) * static_cast<double>(tile.sequence.kv_len);
  }
}

}  // namespace

std::shared_ptr<const AttentionSizes> measure_sizes(const AttentionCall& call, const Path& path) {
  auto sizes =
      std::make_shared<AttentionSizes>(element_count(call.row_shape()), call.attention.value_dim());
  const bool short_range = format_of(path.operand).exponent_bits < 8;
  if (rounds_probabilities(path) && short_range)
    sizes->narrow.emplace(sizes->keys.size(), call.attention.value_dim());
  sizes->reference = attend(call, [&](const Matrix& k, const Matrix& v) {
    return [&, k_squared = squared(k, DType::fp64),
            v_squared = squared(v, DType::fp64)](const AttentionTile& tile) {
      measure_roots(tile, v_squared, 0, *sizes);
      measure_scores(call, tile, k_squared, *sizes);
      if (std::optional<AttentionRoots>& narrow = sizes->narrow)
        measure_subnormals(path, call.attention.sinks, tile, v_squared, *narrow);
    };
  });
  return sizes;
}

std::shared_ptr<const AttentionSizes> measure_roots_in_fp32(const AttentionCall& call) {
  auto sizes =
      std::make_shared<AttentionSizes>(element_count(call.row_shape()), call.attention.value_dim());
  std::atomic<bool> is_spoilt = false;
  const auto longest = [](const MatrixView& rows) {
    return std::sqrt(row_sums(rows.square()).maxCoeff());
  };
  const auto observe = [&](const Matrix& k, const Matrix& v) {
    return [&, v_squared = squared(v, DType::fp32),
            reach = std::abs(call.score_scale()) * longest(k)](const AttentionTile& tile) {
      measure_roots(tile, v_squared, 0x1p-100, *sizes);  // subnormals are slow
      const double total = row_sums(sizes->plain.out({tile.first_row, tile.q.rows()})).sum();
      // With larger scores, or larger terms that cancel in them, fp32's own error would count.
      constexpr double largest = 256;
      if (!std::isfinite(total) || !(reach * longest(tile.q) <= largest) ||
          !(tile.top_scores.abs() <= largest).all())
        is_spoilt = true;
    };
  };
  sizes->reference = attend(call, observe, DType::fp32);
  return is_spoilt ? nullptr : sizes;
}

}  // namespace opdiff
