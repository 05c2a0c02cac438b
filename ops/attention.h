#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/scaling.h>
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

/// One sequence of a batch, and where it lies in the tensors' dense form (attention_storage.h).
struct Sequence {
  Index q_len;
  Index kv_len;
  Index q_batch = 0;
  Index q_first = 0;
  Index kv_batch = 0;
  Index kv_first = 0;
};

/// out = softmax(scores over the visible keys) v. A score is scale * q k^T, then capped, then less
/// its ALiBi bias. A sink is one more score, whose value is 0. Query head h uses KV head
/// h / kv_groups. A query that sees no key gives 0, and with no sink an LSE of either infinity.
struct Attention {
  static constexpr std::string_view name = "attention";
  static constexpr std::string_view summary =
      "q[batch, heads, q_len, dim], k, v[batch, kv_heads, kv_len, dim] -> out";
  static constexpr std::string_view timed_sizes = "batch=1 heads=8 q_len=256 kv_len=256 dim=64";

  enum class LogBase : std::uint8_t { e, two };
  enum class UnusedSlots : std::uint8_t { nan, finite };

  Index batch = 1;
  Index heads = 1;
  Index q_len = 1;
  Index kv_len = 1;
  Index dim = 1;
  Index kv_groups = 1;
  Causal causal = Causal::none;
  std::optional<Index> window;
  std::optional<double> scale;
  std::optional<double> softcap;
  bool alibi = false;
  bool sinks = false;
  bool lse = false;
  LogBase lse_base = LogBase::e;
  bool varlen = false;
  std::optional<Index> page_size;
  std::optional<Index> pages;
  UnusedSlots unused_slots = UnusedSlots::nan;
  std::optional<Index> v_dim;
  Scaling scaling = Scaling::none;
  std::optional<DType> kv_dtype;
  std::optional<DType> out_dtype;
  HeadLayout layout = HeadLayout::bhld;
  Index pad = 0;

  [[nodiscard]] Index kv_heads() const { return heads / kv_groups; }
  [[nodiscard]] Index value_dim() const { return v_dim.value_or(dim); }
  [[nodiscard]] double resolved_scale() const;
  /// What a natural logarithm is multiplied by, to be in the LSE's base.
  [[nodiscard]] double lse_factor() const;
  /// The width of the block table, and the pages in the cache.
  [[nodiscard]] Index pages_each() const { return ceil_div(kv_len, page_size.value_or(kv_len)); }
  [[nodiscard]] Index all_pages() const { return pages.value_or((batch * pages_each()) + 1); }
  /// A sequence as long as the sizes allow.
  [[nodiscard]] Sequence longest() const { return {q_len, kv_len}; }
  /// The key that is at a query's own position.
  [[nodiscard]] Index own_key(const Sequence& sequence, Index query) const;
  /// The definition of the mask. Targets must not call it: a shared mistake would go unseen.
  [[nodiscard]] KeyRange visible_keys(const Sequence& sequence, Index query) const;

  [[nodiscard]] std::string_view batch_size() const { return varlen ? "" : "batch"; }

  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
  void resolve(Arguments& arguments) const;
};

std::string_view name_of(Causal causal);

}  // namespace opdiff
