#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

enum class Scaling : std::uint8_t { none, tensor };

/// c = alpha * a_scale * b_scale * (a b) + beta * c + bias. With beta = 0, c is not read.
struct Gemm {
  static constexpr std::string_view name = "gemm";
  static constexpr std::string_view summary = "a[m, k], b[k, n] -> c";

  Index m = 1;
  Index n = 1;
  Index k = 1;
  std::optional<Index> batch;
  double alpha = 1;
  double beta = 0;
  bool bias = false;
  Scaling scaling = Scaling::none;
  std::optional<DType> out_dtype;
  bool trans_a = false;
  bool trans_b = false;
  bool trans_c = false;
  Index pad = 0;

  [[nodiscard]] Index batches() const { return batch.value_or(1); }

  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void infer(const Tensors& inputs, std::size_t results);
};

}  // namespace opdiff
