#include <opdiff/core/tensor.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace opdiff {
namespace {

constexpr std::size_t alignment = 256;

template <class Element>
void copy_axis(const Tensor& from, const Element* source, const Tensor& to, Element* target,
               std::size_t axis) {
  const Index count = from.shape[axis];
  const Index from_stride = from.strides[axis];
  const Index to_stride = to.strides[axis];
  if (axis + 1 < from.rank()) {
    for (Index i = 0; i < count; ++i) {
      copy_axis(from, source + (i * from_stride), to, target + (i * to_stride), axis + 1);
    }
  } else if (from_stride == 1 && to_stride == 1) {
    std::copy_n(source, count, target);
  } else if (from_stride == 0 && to_stride == 1) {
    // memcpy has the processor's widest stores, which a loop here has not.
    constexpr Index seed = 256;
    std::fill_n(target, std::min(count, seed), *source);
    for (Index done = seed; done < count; done += std::min<Index>(done, 4096))
      std::copy_n(target, std::min<Index>({done, 4096, count - done}), target + done);
  } else {
    for (Index i = 0; i < count; ++i) target[i * to_stride] = source[i * from_stride];
  }
}

}  // namespace

Index element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Index{1},
                      std::multiplies<>());
  return strides;
}

Shape unflatten(Index flat, const Shape& shape) {
  Shape indices(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) {
    indices[axis] = flat % shape[axis];
  }
  return indices;
}

std::vector<Index> evenly_spaced(Index size, Index count) {
  count = std::min(size, count);
  std::vector<Index> indices(count, size - 1);
  for (Index i = 0; i + 1 < count; ++i) indices[i] = i * (size - 1) / (count - 1);
  return indices;
}

Storage::Storage(std::size_t size)
    : block_(::operator new(size + alignment), [](void* block) { ::operator delete(block); }),
      size_(size),
      extents_{{0, size}} {
  void* start = block_.get();
  std::size_t space = size + alignment;
  data_ = static_cast<std::byte*>(std::align(alignment, size, start, space));
  // With small pages, the first touch of a large tensor costs more than its arithmetic.
  constexpr std::size_t huge_page = 1 << 21;
  if (std::align(huge_page, huge_page, start, space) != nullptr) {
    madvise(start, space - (space % huge_page), MADV_HUGEPAGE);
  }
}

Storage::Storage(std::size_t size, std::vector<Extent> extents)
    : size_(size), extents_(std::move(extents)) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED)
    throw UsageError(fmt::format("cannot reserve {} bytes of address space", size));
  block_.reset(start, [size](void* block) { munmap(block, size); });
  data_ = static_cast<std::byte*>(start);
}

Tensor Tensor::empty(DType dtype, const Shape& shape) {
  auto storage = std::make_shared<Storage>(element_count(shape) * size_of(dtype));
  return {storage->data(), dtype, shape, contiguous_strides(shape), storage};
}

bool Tensor::is_contiguous() const {
  Index expected = 1;
  for (std::size_t axis = rank(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

Index Tensor::span() const {
  Index last = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

Tensor Tensor::operator[](Index index) const {
  Tensor view = slice(0, index, 1);
  view.shape.erase(view.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
}

Tensor Tensor::slice(std::size_t axis, Index first, Index count) const {
  Tensor view = *this;
  view.data += first * strides[axis] * static_cast<Index>(size_of(dtype));
  view.shape[axis] = count;
  return view;
}

Tensor Tensor::swap_axes(std::size_t one, std::size_t another) const {
  Tensor view = *this;
  std::swap(view.shape[one], view.shape[another]);
  std::swap(view.strides[one], view.strides[another]);
  return view;
}

Tensor Tensor::permute(const std::vector<std::size_t>& order) const {
  Tensor view = *this;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    view.shape[axis] = shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

Tensor Tensor::with_rank(std::size_t wanted) const {
  Tensor view = *this;
  view.shape.insert(view.shape.begin(), wanted - rank(), 1);
  view.strides.insert(view.strides.begin(), wanted - rank(), 0);
  return view;
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (from.dtype != to.dtype || from.shape != to.shape) {
    throw UsageError(fmt::format("cannot copy {} {} into {} {}", name_of(from.dtype), from.shape,
                                 name_of(to.dtype), to.shape));
  }
  if (from.is_contiguous() && to.is_contiguous()) {
    std::memmove(to.data, from.data, from.bytes());
    return;
  }
  with_element_type(from.dtype, [&]<class Element>(Element) {
    copy_axis(from, from.as<const Element>(), to, to.as<Element>(), 0);
  });
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype, tensor.shape);
  copy_elements(tensor, copy);
  return copy;
}

Tensor contiguous(const Tensor& tensor) {
  return tensor.is_contiguous() ? tensor : copy_of(tensor);
}

Tensor take(const std::vector<Index>& indices, const Tensor& tensor, std::size_t axis) {
  Shape shape = tensor.shape;
  shape[axis] = std::ssize(indices);
  Tensor taken = Tensor::empty(tensor.dtype, shape);
  // With that axis outermost, a column is copied in one loop.
  const Tensor from = tensor.swap_axes(0, axis);
  const Tensor to = taken.swap_axes(0, axis);
  for (Index i = 0; i < shape[axis]; ++i) copy_elements(from[indices[i]], to[i]);
  return taken;
}

Tensor broadcast(Tensor tensor, const Shape& shape) {
  tensor.shape = shape;
  tensor.strides.assign(shape.size(), 0);
  return tensor;
}

std::vector<Index> differing_elements(const Tensor& left, const Tensor& right) {
  const Tensor a = contiguous(left);
  const Tensor b = contiguous(right);
  std::vector<Index> elements;
  if (std::memcmp(a.data, b.data, a.bytes()) == 0) return elements;
  const std::size_t width = size_of(a.dtype);
  for (Index i = 0; i < a.size(); ++i) {
    if (std::memcmp(a.data + (i * width), b.data + (i * width), width) != 0) elements.push_back(i);
  }
  return elements;
}

void clear(const Tensor& tensor) {
  std::uint64_t zero = 0;
  copy_elements(broadcast({reinterpret_cast<std::byte*>(&zero), tensor.dtype}, tensor.shape),
                tensor);
}

void Tensors::assign(std::string name, Tensor tensor) {
  const auto found = std::ranges::find(entries_, name, &NamedTensor::name);
  if (found == entries_.end()) {
    entries_.push_back({std::move(name), std::move(tensor)});
  } else {
    found->tensor = std::move(tensor);
  }
}

Storages storages_of(const Tensors& inputs, const Tensors& outputs) {
  Storages storages;
  for (const Tensors* tensors : {&inputs, &outputs}) {
    for (const auto& [name, tensor] : *tensors) {
      if (!tensor.storage)
        throw UsageError(fmt::format("the tensor {} does not own its memory", name));
      if (std::ranges::find(storages, tensor.storage) == storages.end())
        storages.push_back(tensor.storage);
    }
  }
  return storages;
}

Tensors moved(const Tensors& tensors, const Storages& storages,
              const std::vector<std::byte*>& starts) {
  Tensors result;
  for (const auto& [name, tensor] : tensors) {
    std::byte* start = starts[std::ranges::find(storages, tensor.storage) - storages.begin()];
    result.assign(name, {start + (tensor.data - tensor.storage->data()), tensor.dtype, tensor.shape,
                         tensor.strides});
  }
  return result;
}

const Tensor* Tensors::find(std::string_view name) const {
  const NamedTensor* entry = find_named(entries_, name);
  return entry == nullptr ? nullptr : &entry->tensor;
}

const Tensor& Tensors::operator[](std::string_view name) const {
  return choose_named("tensor", name, entries_).tensor;
}

}  // namespace opdiff
