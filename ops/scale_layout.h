#pragma once

#include <opdiff/ops/scaling.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

/// Rearranges K-major scales[rows, blocks] as a GEMM reads them, or back.
struct ScaleLayout {
  static constexpr std::string_view name = "scale_layout";
  static constexpr std::string_view summary = "scales[rows, blocks] -> out";
  static constexpr std::string_view timed_sizes = "rows=4096 blocks=56";
  static constexpr std::string_view usual_path = "fp32";

  enum class Arrangement : std::uint8_t { mn_major, packed_ue8m0, swizzled };

  Index rows = 1;
  Index blocks = 1;
  Arrangement layout = Arrangement::mn_major;
  bool inverse = false;
  std::optional<Index> row_alignment;
  Padding padding = Padding::zero;
  std::optional<DType> scale_dtype;
  ScaleFormat scale_format = ScaleFormat::ue8m0;

  /// Of the K-major scales.
  [[nodiscard]] DType plain_dtype() const;
  /// The rows and the blocks, with their padding.
  [[nodiscard]] Shape padded() const;
  /// The definition of the layout: which cell holds a scale. A cell is an element, or a byte of a
  /// packed word. Targets must not call it.
  [[nodiscard]] Index cell(Index row, Index block) const;

  static bool takes(const Path& /*path*/) { return true; }
  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void infer(const Tensors& inputs, std::size_t results);
  void resolve(Arguments& arguments) const;
  void blank(const Tensors& inputs, const Tensors& outputs) const;

 private:
  [[nodiscard]] Index alignment() const;
  [[nodiscard]] Index padded_rows() const { return ceil_div(rows, alignment()) * alignment(); }
};

}  // namespace opdiff
