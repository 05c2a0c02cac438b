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
  approximate_functions,  ///< tanh and activations good to about 11 bits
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
  [[nodiscard]] bool is_fp8() const { return !is_unquantised() && !is_fp4(); }
  [[nodiscard]] bool is_fp4() const { return storage == DType::e2m1; }
  /// Whether its inputs have 16 bits or more.
  [[nodiscard]] bool is_unquantised() const { return size_of(storage) > 1; }
  /// Whether it has 16-bit inputs, and lets that kind of value be rounded to them.
  [[nodiscard]] bool rounds(Shortcut shortcut) const {
    return size_of(storage) == 2 && admits(shortcut);
  }
};

const std::vector<Path>& all_paths();

/// Throws `UsageError` with the valid names.
const Path& find_path(std::string_view name);

/// The plain path with inputs of that format. Throws `UsageError` if there is none.
const Path& plain_path_of(DType storage);

}  // namespace opdiff
