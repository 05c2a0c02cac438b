#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

enum class Causal : std::uint8_t { none, top_left, bottom_right };

/// The order in memory of batch, heads, length and dim.
enum class HeadLayout : std::uint8_t { bhld, blhd };

/// The keys [first, end).
struct KeyRange {
  Index first = 0;
  Index end = 0;

  [[nodiscard]] Index size() const { return end - first; }
};

/// out = softmax(scale * q k^T over the visible keys) v. Query head h uses KV head h / kv_groups.
/// A query that sees no key gives 0, and an LSE of either infinity.
struct Attention {
  static constexpr std::string_view name = "attention";
  static constexpr std::string_view summary =
      "q[batch, heads, q_len, dim], k, v[batch, kv_heads, kv_len, dim] -> out";

  Index batch = 1;
  Index heads = 1;
  Index q_len = 1;
  Index kv_len = 1;
  Index dim = 1;
  Index kv_groups = 1;
  Causal causal = Causal::none;
  std::optional<Index> window;
  std::optional<double> scale;
  bool lse = false;
  std::optional<DType> out_dtype;
  HeadLayout layout = HeadLayout::bhld;
  Index pad = 0;

  [[nodiscard]] Index kv_heads() const { return heads / kv_groups; }
  [[nodiscard]] double resolved_scale() const;
  /// The definition of the mask. Targets must not call it: a shared mistake would go unseen.
  [[nodiscard]] KeyRange visible_keys(Index query) const;

  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void infer(const Tensors& inputs, std::size_t results);
  void resolve(Arguments& arguments) const;
};

std::string_view name_of(Causal causal);

}  // namespace opdiff
