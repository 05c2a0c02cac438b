#pragma once

#include <opdiff/core/tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

/// What the unused parts of a result must hold.
enum class Padding : std::uint8_t { zero, any };

/// One tensor of a call: its logical shape, and how it lies in memory.
struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;
  std::vector<std::string> axes;   ///< what findings call them
  std::vector<std::string> sizes;  ///< the name of each one's size, such as "kv_len"
  std::vector<std::size_t> order;  ///< the axes from outermost to innermost; empty for row-major
  Index padding = 0;               ///< unused elements added to every stride but the innermost
  std::string overwrites;          ///< for an output: the input whose memory it takes
  bool is_auxiliary = false;  ///< a table or a statistic, to which a layout's rules do not apply
  Shape own_strides;          ///< a kernel's, in place of those that `padding` gives
  Index offset = 0;           ///< bytes by which it starts past a multiple of 256

  std::vector<std::string> aliases;  ///< further names by which a layout may call the axes
  /// An axis whose stride takes its last index 2^31 elements out, over memory that is not there.
  std::optional<std::size_t> far_axis;

  [[nodiscard]] Shape strides() const;
};

/// A tensor whose axes are called as their sizes are.
TensorSpec tensor_spec(std::string name, DType dtype, Shape shape,
                       const std::vector<std::string>& sizes, Index padding = 0);
/// The same for scales, indices and statistics.
TensorSpec auxiliary_spec(std::string name, DType dtype, Shape shape,
                          const std::vector<std::string>& sizes);

/// What one call must do, however it is done.
struct Work {
  double operations = 0;  ///< a multiply-add is two, and a function such as exp is one
  double bytes = 0;       ///< read or written, each once
};

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;

  [[nodiscard]] const TensorSpec& input(std::string_view name) const;
  [[nodiscard]] const TensorSpec& output(std::string_view name) const;

  /// An estimate of the bytes that judging one call takes.
  [[nodiscard]] double memory_needed() const;
  /// Throws `UsageError`, with the estimate, if this machine has less.
  void require_memory() const;
};

}  // namespace opdiff
