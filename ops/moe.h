// The three steps around the experts of a mixture.
#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

/// Picks each token's `top_k` experts by score + bias, in any order and any way among ties. Their
/// weights are their scores without the bias, divided by their sum if `renormalize`, times `scale`.
struct MoeRoute {
  static constexpr std::string_view name = "moe_route";
  static constexpr std::string_view summary =
      "logits[tokens, experts] -> weights, ids[tokens, top_k]";
  static constexpr std::string_view timed_sizes = "tokens=512 experts=256";

  enum class Scoring : std::uint8_t { softmax, sigmoid };
  enum class GroupScore : std::uint8_t { max, top2 };

  Index tokens = 1;
  Index experts = 1;
  Index top_k = 2;
  Scoring scoring = Scoring::softmax;
  bool renormalize = false;
  double scale = 1;
  bool bias = false;
  Index groups = 1;
  std::optional<Index> top_groups;
  GroupScore group_score = GroupScore::max;
  std::optional<DType> out_dtype;
  Index pad = 0;

  [[nodiscard]] Index kept_groups() const { return top_groups.value_or(groups); }

  static bool takes(const Path& path) { return path.is_unquantised(); }
  static std::string_view batch_size() { return "tokens"; }
  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
};

/// Copies each token to a row of y for each of its experts. Expert e has counts[e] rows from
/// offsets[e], a multiple of the alignment. `rows` says where each copy went; -1 for an id of -1.
struct MoeDispatch {
  static constexpr std::string_view name = "moe_dispatch";
  static constexpr std::string_view summary =
      "x[tokens, n], ids[tokens, top_k] -> y[slots, n], rows, offsets, counts";
  static constexpr std::string_view timed_sizes = "tokens=128 top_k=4 n=2048";

  Index tokens = 1;
  Index top_k = 1;
  Index n = 1;
  Index experts = 8;
  Index expert_alignment = 1;
  Padding padding = Padding::zero;
  bool stable = false;
  bool unrouted = true;
  Index pad = 0;

  /// Enough for any ids.
  [[nodiscard]] Index slots() const {
    return (tokens * top_k) + (experts * (expert_alignment - 1));
  }

  struct Ranges {
    std::vector<Index> offsets;
    std::vector<Index> counts;
  };
  /// Throws `UsageError` for an id that names no expert.
  [[nodiscard]] Ranges ranges(const Tensor& ids) const;

  std::vector<Field> fields();
  void validate(const Path& /*path*/) const {}
  [[nodiscard]] Signature signature(const Path& path) const;
  void resolve(Arguments& arguments) const;
  void blank(const Tensors& inputs, const Tensors& outputs) const;
};

/// y[t] = scale * sum over j of weights[t, j] * x[rows[t, j]], leaving out rows of -1.
struct MoeCombine {
  static constexpr std::string_view name = "moe_combine";
  static constexpr std::string_view summary =
      "x[slots, n], rows[tokens, top_k], weights[tokens, top_k] -> y[tokens, n]";
  static constexpr std::string_view timed_sizes = "tokens=128 top_k=4 n=2048 slots=512";

  Index tokens = 1;
  Index top_k = 1;
  Index n = 1;
  Index slots = 1;
  double scale = 1;
  bool unrouted = true;
  std::optional<DType> weight_dtype;
  Index pad = 0;

  static bool takes(const Path& path) { return path.is_unquantised(); }
  static std::string_view batch_size() { return "tokens"; }
  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
};

}  // namespace opdiff
