#pragma once

#include <opdiff/ops/rowwise.h>
#include <opdiff/ops/scaling.h>

namespace opdiff {

/// Splits x into codes and scales, with x close to code * scale. A block's scale takes its largest
/// magnitude to the largest code. Codes are x / scale rounded to nearest, ties to even, saturating.
struct Quantize : Rowwise {
  static constexpr std::string_view name = "quantize";
  static constexpr std::string_view summary = "x[rows, n] -> codes, scales";

  /// How a scale becomes a power of two.
  enum class ScaleRounding : std::uint8_t { usual, up, floor, even };

  std::optional<DType> format;
  Scaling scaling = Scaling::tensor;
  Index block_rows = 1;
  Index block_size = 128;
  ScaleFormat scale_format = ScaleFormat::fp32;
  ScaleRounding scale_rounding = ScaleRounding::usual;
  double amax_floor = 0;
  std::optional<double> max_code;
  bool static_scale = false;

  [[nodiscard]] DType code_dtype() const;
  [[nodiscard]] double largest_code() const;
  [[nodiscard]] bool scales_are_powers() const;
  /// Never `usual`.
  [[nodiscard]] ScaleRounding rounding() const;
  /// The rows and the columns that share a scale.
  [[nodiscard]] Shape block() const;
  /// How many blocks there are, down and across.
  [[nodiscard]] Shape grid() const;

  [[nodiscard]] std::string_view batch_size() const;
  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
  void resolve(Arguments& arguments) const;
};

std::string_view name_of(Quantize::ScaleRounding rounding);

}  // namespace opdiff
