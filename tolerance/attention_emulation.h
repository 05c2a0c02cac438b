// Attention on a few sampled queries, with rounding where a sound kernel may have it.
#pragma once

#include <opdiff/reference/attention.h>
#include <opdiff/tolerance/sums.h>

namespace opdiff {

/// One way to compute attention. As it stands, every step is exact.
struct AttentionArithmetic {
  std::string name;
  Summation scores_sum = exact_sum();
  Summation values_sum = exact_sum();
  Conversion q_and_k = {DType::fp64};
  DType dequantised = DType::fp64;  ///< q, k and v take their own scales first, rounded to this
  Conversion tanh = {DType::fp64};
  DType scaled_q = DType::fp64;  ///< q takes the scale before the product, rounded to this
  DType steps = DType::fp64;     ///< of the scores, the exponentials and their sum
  double exp_error = 0;          ///< relative, of every exponential
  Conversion probabilities = {DType::fp64};  ///< v is rounded in the same way
  /// When the probabilities are rounded: before the sum, after it, or after dividing by it.
  enum class Moment : std::uint8_t { summed_rounded, summed_exact, normalised };
  Moment moment = Moment::summed_exact;
  Index splits = 1;
  DType partial_outputs = DType::fp64;
};

class AttentionSample {
 public:
  explicit AttentionSample(const AttentionCall& call);

  /// The sampled rows, among all in dense form. There are none if no query sees a key.
  [[nodiscard]] const std::vector<Index>& rows() const { return rows_; }

  struct Results {
    Matrix out;
    Matrix lse;  ///< one column
  };
  [[nodiscard]] Results emulate(const AttentionArithmetic& arithmetic) const;

 private:
  /// The sampled queries of one head, with the keys that any of them sees.
  struct Head {
    Matrix q;
    Matrix keys_as_columns;
    Matrix v;
    std::vector<KeyRange> visible;
    std::vector<Index> own_keys;
    Index index;
  };

  [[nodiscard]] Matrix scores_of(const Head& head, const AttentionArithmetic& arithmetic) const;

  const AttentionCall& call_;
  std::vector<Head> heads_;
  std::vector<Index> rows_;
};

}  // namespace opdiff
