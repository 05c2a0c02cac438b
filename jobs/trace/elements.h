// Reads the elements of a trace's tensors, a part at a time where the file allows it.
#pragma once

#include <opdiff/core/values.h>
#include <opdiff/fixtures/files/files.h>

namespace opdiff::trace {

/// From one engine's layout to another's, in this order. Each may be empty.
struct Rearrangement {
  Shape channels;  ///< the first and one past the last to keep, of the last axis
  Shape reshape;   ///< one size may be -1
  std::vector<std::size_t> permute;

  /// Throws `UsageError` if it does not apply to the tensor. With no data, it gives only a shape.
  [[nodiscard]] Tensor apply(Tensor tensor) const;
};

struct View {
  const StoredTensor* stored = nullptr;
  Shape shape;  ///< before any rearrangement
  const Rearrangement* rearrangement = nullptr;

  explicit operator bool() const { return stored != nullptr; }
  [[nodiscard]] DType dtype() const { return stored->dtype.value_or(DType::uint8); }
  [[nodiscard]] Shape final_shape() const;
  /// If not, all of it must be in memory at once, and only one thread may open it.
  [[nodiscard]] bool is_streamed() const;
};

/// A view's elements in row-major order. Its functions throw `UsageError`, naming the tensor.
class Elements {
 public:
  explicit Elements(View view);

  [[nodiscard]] Index size() const { return size_; }
  /// With one axis.
  [[nodiscard]] Tensor read(Index first, Index count) const;
  [[nodiscard]] Tensor whole() const;
  /// [rows.size(), width]. What lies past the end is 0.
  [[nodiscard]] Tensor rows(const std::vector<Index>& rows, Index width) const;
  void read_into(std::byte* target, Index first, Index count) const;
  [[nodiscard]] DType dtype() const { return view_.dtype(); }

 private:
  View view_;
  Index size_;
  Tensor loaded_;
};

/// Whether `holds(index, ours, theirs)` for each element. It stops at the first that does not.
template <class Holds>
bool all_pairs(const Elements& reference, const Elements& other, const Holds& holds) {
  constexpr Index piece = 1 << 16;
  for (Index first = 0; first < reference.size(); first += piece) {
    const Index count = std::min(piece, reference.size() - first);
    const std::vector<double> ours = read_values(reference.read(first, count));
    const std::vector<double> theirs = read_values(other.read(first, count));
    for (Index i = 0; i < count; ++i) {
      if (!holds(first + i, ours[i], theirs[i])) return false;
    }
  }
  return true;
}

Tensor reshaped(const Tensor& tensor, const Shape& shape);

/// Whether the format holds every value.
bool fits(const Tensor& tensor, DType dtype);

}  // namespace opdiff::trace
