#pragma once

#include <opdiff/core/format.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

using Index = std::int64_t;
using Shape = std::vector<Index>;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

Index element_count(const Shape& shape);
Shape contiguous_strides(const Shape& shape);

/// The indices of the element that comes `flat`-th in row-major order.
Shape unflatten(Index flat, const Shape& shape);

/// Up to `count` indices spread evenly over [0, size), with both ends.
std::vector<Index> evenly_spaced(Index size, Index count);

/// Uninitialised host memory, aligned to 256 bytes like a CUDA allocation.
class Storage {
 public:
  /// Some bytes of it.
  struct Extent {
    std::size_t offset;
    std::size_t size;
  };

  explicit Storage(std::size_t size);
  /// Only the extents are meant to be touched. The rest reads as zeros, and takes no memory.
  Storage(std::size_t size, std::vector<Extent> extents);

  /// What a copy must carry: all of it, unless it is sparse.
  [[nodiscard]] const std::vector<Extent>& extents() const { return extents_; }
  [[nodiscard]] bool is_sparse() const { return extents_[0].size < size_; }

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::shared_ptr<void> block_;
  std::byte* data_;
  std::size_t size_;
  std::vector<Extent> extents_;
};

/// A strided view, laid out as DLPack's. Copies share the elements.
struct Tensor {
  std::byte* data = nullptr;
  DType dtype = DType::fp64;
  Shape shape;
  Shape strides;                     ///< in elements
  std::shared_ptr<Storage> storage;  ///< all of the allocation; null if the caller owns the memory

  /// Contiguous and uninitialised.
  static Tensor empty(DType dtype, const Shape& shape);

  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] Index size() const { return element_count(shape); }
  [[nodiscard]] std::size_t bytes() const { return size() * size_of(dtype); }
  [[nodiscard]] bool is_contiguous() const;
  /// The elements from the first to the last in memory, gaps included.
  [[nodiscard]] Index span() const;

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data);
  }

  /// The view with `index` on the first axis, one rank lower.
  Tensor operator[](Index index) const;
  [[nodiscard]] Tensor slice(std::size_t axis, Index first, Index count) const;
  [[nodiscard]] Tensor swap_axes(std::size_t one, std::size_t another) const;
  /// The view whose axis i is this one's `order[i]`.
  [[nodiscard]] Tensor permute(const std::vector<std::size_t>& order) const;
  /// The view with leading axes of size 1 added.
  [[nodiscard]] Tensor with_rank(std::size_t wanted) const;
};

/// Calls `function` with an unsigned integer as wide as an element, to handle elements as bits.
template <class Function>
void with_element_type(DType dtype, const Function& function) {
  const std::size_t width = size_of(dtype);
  if (width == 1) function(std::uint8_t{});
  if (width == 2) function(std::uint16_t{});
  if (width == 4) function(std::uint32_t{});
  if (width == 8) function(std::uint64_t{});
}

/// Copies the elements bit for bit. Shapes and types must agree; strides need not.
void copy_elements(const Tensor& from, const Tensor& to);

/// Contiguous, in memory of its own.
Tensor copy_of(const Tensor& tensor);

/// The tensor itself if it is contiguous, otherwise a contiguous copy.
Tensor contiguous(const Tensor& tensor);

/// A copy with only those indices on that axis.
Tensor take(const std::vector<Index>& indices, const Tensor& tensor, std::size_t axis);

/// The view that has the first element of `tensor` at every index of `shape`.
Tensor broadcast(Tensor tensor, const Shape& shape);

/// The elements whose bits differ, in row-major order.
std::vector<Index> differing_elements(const Tensor& left, const Tensor& right);

/// Sets every bit of its elements to 0.
void clear(const Tensor& tensor);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Named tensors, in the order in which a kernel takes them.
class Tensors {
 public:
  /// Replaces the tensor of that name, or appends it.
  void assign(std::string name, Tensor tensor);

  /// Throws `UsageError` if there is none of that name.
  const Tensor& operator[](std::string_view name) const;

  /// Null if there is none of that name.
  [[nodiscard]] const Tensor* find(std::string_view name) const;

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  std::vector<NamedTensor> entries_;
};

using Storages = std::vector<std::shared_ptr<Storage>>;

/// The allocations that a call's tensors lie in, each once. Throws `UsageError` if one has none.
Storages storages_of(const Tensors& inputs, const Tensors& outputs);

/// The same views of copies of `storages`, which begin at `starts`.
Tensors moved(const Tensors& tensors, const Storages& storages,
              const std::vector<std::byte*>& starts);

}  // namespace opdiff
