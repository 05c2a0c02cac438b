#pragma once

#include <opdiff/core/format.h>

#include <string_view>
#include <vector>

namespace opdiff {

/// A place where a path lets a kernel round below fp32, besides the final result.
enum class Shortcut : std::uint8_t {
  intermediates,       ///< probabilities, split-KV partial outputs, RoPE tables and products
  truncated_operands,  ///< operands cut toward zero instead of rounded
  eager_steps,         ///< the result of every step: scores, a scaled q, a product before its bias
  split_k_partials,    ///< the partial sums of a GEMM split along k
  narrow_accumulator,  ///< a long sum that is never moved to fp32
};

/// A precision path: the formats, and every place where rounding is allowed.
struct Path {
  std::string_view name;
  std::string_view plain;  ///< the path that this one loosens or tightens, or its own name
  DType storage;           ///< of the inputs
  DType operand;           ///< what a matrix unit multiplies
  DType result;            ///< of a matrix product, unless `out_dtype` says otherwise
  std::vector<Shortcut> shortcuts;
  std::string_view summary;

  [[nodiscard]] bool admits(Shortcut shortcut) const;
  [[nodiscard]] bool is_fp8() const { return size_of(storage) == 1; }
};

const std::vector<Path>& all_paths();

/// Throws `UsageError` with the valid names.
const Path& find_path(std::string_view name);

/// The plain path with inputs of that format. Throws `UsageError` if there is none.
const Path& plain_path_of(DType storage);

}  // namespace opdiff
