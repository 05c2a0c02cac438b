#pragma once

#include <opdiff/ops/fields.h>
#include <opdiff/ops/scaling.h>
#include <opdiff/ops/signature.h>

namespace opdiff {

/// c = alpha * (a_scale a) (b_scale b) + beta * c + bias. With beta = 0, c is not read. With
/// groups, each group of rows has a b of its own, and the rows of c that are in no group may hold
/// anything.
struct Gemm {
  static constexpr std::string_view name = "gemm";
  static constexpr std::string_view summary = "a[m, k], b[k, n] -> c";
  static constexpr std::string_view timed_sizes = "m=256 n=512 k=512";

  enum class Grouping : std::uint8_t { contiguous, masked };

  /// The side of the blocks of `Scaling::block`.
  static constexpr Index block_size = 128;

  Index m = 1;
  Index n = 1;
  Index k = 1;
  std::optional<Index> batch;
  double alpha = 1;
  double beta = 0;
  bool bias = false;
  Scaling scaling = Scaling::none;
  ScaleFormat scale_format = ScaleFormat::fp32;
  std::optional<DType> a_dtype;
  std::optional<DType> b_dtype;
  std::optional<Index> groups;
  Grouping grouping = Grouping::contiguous;
  Index group_alignment = 1;
  std::optional<DType> out_dtype;
  bool trans_a = false;
  bool trans_b = false;
  bool trans_c = false;
  Index pad = 0;

  [[nodiscard]] Index batches() const { return batch.value_or(1); }
  /// Whether scales differ from element to element.
  [[nodiscard]] bool has_scale_matrices() const { return scaling > Scaling::tensor; }
  /// The terms along k, and the columns of b, that share a scale.
  [[nodiscard]] Index scale_depth() const { return run_of(scaling, k, block_size); }
  [[nodiscard]] Index scale_width() const { return scaling == Scaling::block ? block_size : 1; }
  /// The path, with the format that a matrix unit multiplies these operands in.
  [[nodiscard]] Path arithmetic(Path path) const;

  /// Some rows of a, and the b that they are multiplied by. Tensors are taken with three axes.
  struct Piece {
    Index of_a;  ///< which matrix of a, and of c
    Index first_row;
    Index rows;
    Index of_b;
  };
  /// Throws `UsageError` if the group sizes do not fit. Targets must not call it.
  [[nodiscard]] std::vector<Piece> pieces(const Tensors& inputs) const;
  /// With FP4 operands as one code to an element.
  [[nodiscard]] Signature unpacked_signature(const Path& path) const;

  static bool takes(const Path& /*path*/) { return true; }
  [[nodiscard]] std::string_view batch_size() const { return groups ? "" : "m"; }
  void blank(const Tensors& inputs, const Tensors& outputs) const;

  std::vector<Field> fields();
  void validate(const Path& path) const;
  [[nodiscard]] Signature signature(const Path& path) const;
  void count(const Tensors& inputs, Work& work) const;
  void infer(const Tensors& inputs, std::size_t results);
};

}  // namespace opdiff
