#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

enum class Pairing : std::uint8_t { interleaved, half };

/// Rotary position embedding. Pair i, (u, v), of a token at position p becomes
/// (u cos t - v sin t, u sin t + v cos t), with t = p * base^(-2i / rotary_dim). A scaling slows
/// the pairs down, and YaRN also lengthens them.
struct Rope {
  static constexpr std::string_view name = "rope";
  static constexpr std::string_view summary = "x[tokens, heads, dim], positions[tokens] -> y";
  static constexpr std::string_view timed_sizes = "tokens=128 heads=32 dim=128";

  enum class Scaling : std::uint8_t { none, linear, yarn, llama3 };

  Index tokens = 1;
  Index heads = 1;
  Index dim = 2;
  Pairing pairing = Pairing::interleaved;
  double base = 10000;
  std::optional<Index> rotary_dim;
  Index max_position = 131071;
  Scaling scaling = Scaling::none;
  double factor = 8;
  Index original_max_position = 8192;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  bool table = false;
  std::optional<DType> table_dtype;
  std::optional<Index> kv_heads;
  bool inplace = false;
  Index pad = 0;

  /// A tensor that is rotated, and its result.
  struct Operand {
    std::string input;
    std::string output;
    Index heads;
  };
  struct Channels {
    Index first;
    Index second;
  };

  [[nodiscard]] std::vector<Operand> operands() const;
  [[nodiscard]] Index pairs() const { return rotary_dim.value_or(dim) / 2; }
  [[nodiscard]] Channels channels(Index pair) const {
    return pairing == Pairing::half ? Channels{pair, pair + pairs()}
                                    : Channels{2 * pair, (2 * pair) + 1};
  }

  /// The definition of the scaling: what a pair's unscaled `frequency` is multiplied by. Targets
  /// must not call it.
  [[nodiscard]] double slowdown(Index pair, double frequency) const;
  /// What the rotated channels are multiplied by.
  [[nodiscard]] double amplitude() const;

  static std::string_view batch_size() { return "tokens"; }
  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
};

std::string_view name_of(Pairing pairing);
Pairing other(Pairing pairing);

}  // namespace opdiff
