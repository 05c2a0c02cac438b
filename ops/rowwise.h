// The operators that take each row of a matrix by itself.
#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

struct Rowwise {
  static constexpr std::string_view timed_sizes = "rows=128 n=4096";

  Index rows = 1;
  Index n = 1;
  Index pad = 0;

  static bool takes(const Path& path) { return path.is_unquantised(); }
  static std::string_view batch_size() { return "rows"; }

 protected:
  /// The sizes, then `options`, then the padding.
  std::vector<Field> fields_with(std::vector<Field> options);
  /// The `place`-th matrix of a call, counted from 1.
  [[nodiscard]] TensorSpec matrix(std::string name, DType dtype, Index place) const;
};

/// y = exp(x - max) / sum(exp(x - max)) along each row, or its logarithm.
struct Softmax : Rowwise {
  static constexpr std::string_view name = "softmax";
  static constexpr std::string_view summary = "x[rows, n] -> y";

  bool log = false;
  std::optional<DType> out_dtype;

  std::vector<Field> fields();
  void validate(const Path& /*path*/) const {}
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
};

struct Norm : Rowwise {
  double eps = 0;
  double weight_offset = 0;
  std::optional<DType> weight_dtype;

  void validate(const Path& path) const;

 protected:
  void infer_weights(const Tensors& inputs);
  std::vector<Field> norm_fields();
  [[nodiscard]] TensorSpec vector(std::string name, const Path& path) const;
};

/// y = h / sqrt(mean(h^2) + eps) * weight, where h is x, or x + residual.
struct RmsNorm : Norm {
  static constexpr std::string_view name = "rmsnorm";
  static constexpr std::string_view summary = "x[rows, n], weight[n] -> y";

  bool residual = false;

  RmsNorm() { eps = 1e-6; }
  std::vector<Field> fields();
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
};

/// y = (x - mean) / sqrt(variance + eps) * weight + bias. The variance is divided by n.
struct LayerNorm : Norm {
  static constexpr std::string_view name = "layernorm";
  static constexpr std::string_view summary = "x[rows, n], weight[n], bias[n] -> y";

  LayerNorm() { eps = 1e-5; }
  std::vector<Field> fields() { return fields_with(norm_fields()); }
  void infer(const Tensors& inputs, std::size_t /*results*/) { infer_weights(inputs); }
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
};

enum class Activation : std::uint8_t { silu, gelu, gelu_tanh };

/// y = activation(min(gate, limit)) * clamp(up, -limit, limit)
struct Glu : Rowwise {
  static constexpr std::string_view name = "glu";
  static constexpr std::string_view summary = "gate[rows, n], up[rows, n] -> y";

  Activation activation = Activation::silu;
  std::optional<double> limit;

  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
};

}  // namespace opdiff
