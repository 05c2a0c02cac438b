// What the scales of attention are made of, measured while its reference is computed. Internal.
#pragma once

#include <opdiff/core/threads.h>
#include <opdiff/reference/attention.h>
#include <opdiff/tolerance/terms.h>

#include <memory>
#include <optional>

namespace opdiff {

/// What independent relative errors in the probabilities add up to, in the output and in the LSE.
struct AttentionRoots {
  Tensor of_out;  ///< sqrt(sum p^2 v^2)
  Column lse;     ///< sqrt(sum p^2)

  AttentionRoots(Index rows, Index width)
      : of_out(Tensor::empty(DType::fp64, {rows, width})), lse(Column::Zero(rows)) {
    parallel_ranges(rows, ceil_div(1 << 18, width),
                    [&](Index first, Index count) { out({first, count}) = 0; });
  }
  [[nodiscard]] Eigen::Map<Matrix> out(const Rows& rows) const {
    return {of_out.as<double>() + (rows.first * of_out.shape[1]), rows.count, of_out.shape[1]};
  }
};

/// The parts of each element's scale. All are 0 for a query that sees no key.
struct AttentionSizes {
  AttentionRoots plain;
  /// The same, given that small probabilities are subnormal once rounded.
  std::optional<AttentionRoots> narrow;
  Column score_root;   ///< sqrt(sum (scale q k)^2) for a key drawn by its probability
  Column top;          ///< 1 + |top score|
  Column sink_shares;  ///< the sink's probability
  Column wide_steps;   ///< what a softcap and ALiBi add to the size of fp32 steps
  Column keys;         ///< how many are visible
  Tensors reference;

  AttentionSizes(Index rows, Index width)
      : plain(rows, width),
        score_root(plain.lse),
        top(plain.lse),
        sink_shares(plain.lse),
        wide_steps(plain.lse),
        keys(plain.lse) {}

  [[nodiscard]] Matrix out(const Rows& rows) const {
    return evaluated(rows.of(as_matrix(reference["out"])).abs());
  }
  [[nodiscard]] Column lse(const Rows& rows) const {
    const Eigen::Map<const Column> all(reference["lse"].as<const double>(), keys.size());
    return finite(rows.of(all)).abs();
  }
  /// Of a score's own errors.
  [[nodiscard]] Column score(const Rows& rows) const { return rows.of(top) + rows.of(score_root); }
  /// Of errors in the sum over keys.
  [[nodiscard]] Matrix sums(const Rows& rows) const {
    return evaluated(plain.out(rows) + out(rows));
  }
  /// An error e in the score of key j moves the output by e p_j (v_j - out). One that all keys
  /// share cancels, but against a sink.
  [[nodiscard]] Matrix per_score(const Rows& rows) const {
    return plain.out(rows) + out(rows).colwise() * (rows.of(plain.lse) + rows.of(sink_shares));
  }
};

inline bool rounds_probabilities(const Path& path) { return path.admits(Shortcut::intermediates); }

/// Probabilities in an 8-bit format are rounded before they are normalised: after it, too few
/// would survive.
inline bool may_normalise_first(const Path& path) { return !path.is_fp8(); }

std::shared_ptr<const AttentionSizes> measure_sizes(const AttentionCall& call, const Path& path);

/// Only `plain` and the reference, with `keys` at 0 or 1. Null if fp32 will not do.
std::shared_ptr<const AttentionSizes> measure_roots_in_fp32(const AttentionCall& call);

}  // namespace opdiff
