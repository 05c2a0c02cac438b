#include <opdiff/core/tensor.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>
#include <opdiff/core/threads.h>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <oneapi/tbb/task_arena.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <span>

namespace opdiff {
namespace {

constexpr std::size_t alignment = 256;

/// From this many bytes, a copy or a comparison is worth sharing between threads.
constexpr Index shared_piece = 1 << 21;

/// The caller may hold a lock, so its thread must take on no other work while it waits.
void share(Index size, Index piece, const std::function<void(Index, Index)>& body) {
  tbb::this_task_arena::isolate([&] { parallel_ranges(size, piece, body); });
}

/// glibc gives freed memory back at once, to be faulted in again for the next case, until it has
/// seen a large block freed. From then on it keeps up to twice that size.
void keep_some_freed_memory() {
  static std::once_flag once;
  std::call_once(once, [] {
    void* volatile block = ::operator new(std::size_t{1} << 24);
    ::operator delete(block);
  });
}

/// One loop of a copy, with its strides.
struct Loop {
  Index count;
  Index from;
  Index to;
};

/// The loops that write `to` in the order of its memory, merged where they can be. If `from` is
/// contiguous along another, that one comes next to last.
std::vector<Loop> loops_of(const Tensor& from, const Tensor& to) {
  std::vector<Loop> loops;
  loops.reserve(from.rank());
  for (std::size_t axis = 0; axis < from.rank(); ++axis) {
    if (from.shape[axis] != 1)
      loops.push_back({from.shape[axis], from.strides[axis], to.strides[axis]});
  }
  if (loops.empty()) return {{1, 1, 1}};
  std::ranges::sort(loops, std::greater(), [](const Loop& loop) { return std::abs(loop.to); });
  for (std::size_t i = loops.size() - 1; i > 0; --i) {
    const Loop inner = loops[i];
    Loop& outer = loops[i - 1];
    if (outer.from != inner.count * inner.from || outer.to != inner.count * inner.to) continue;
    outer = {outer.count * inner.count, inner.from, inner.to};
    loops.erase(loops.begin() + static_cast<Index>(i));
  }
  const auto last = loops.end() - 1;
  const auto across = std::ranges::find(loops.begin(), last, 1, &Loop::from);
  if (across != last) std::rotate(across, across + 1, last);
  return loops;
}

/// A square with rows of 16 bytes, by perfect shuffles, each of which is an instruction for a row.
template <class Element, std::size_t... Lane>
void transpose_square(const Element* source, Index from, Element* target, Index to,
                      std::index_sequence<Lane...> /*lanes*/) {
  constexpr Index side = sizeof...(Lane);
  using Vector [[gnu::vector_size(16)]] = Element;
  struct Row {
    Vector lanes;
  };
  std::array<Row, side> rows;
  for (Index i = 0; i < side; ++i) std::memcpy(&rows[i], source + (i * from), 16);
#pragma GCC unroll 4
  for (Index pass = 1; pass < side; pass *= 2) {
    const auto before = rows;
    for (Index i = 0; i < side / 2; ++i) {
      const Vector a = before[i].lanes;
      const Vector b = before[i + (side / 2)].lanes;
      rows[2 * i].lanes = __builtin_shufflevector(a, b, ((Lane / 2) + (Lane % 2 * side))...);
      rows[(2 * i) + 1].lanes =
          __builtin_shufflevector(a, b, (((side + Lane) / 2) + (Lane % 2 * side))...);
    }
  }
  for (Index i = 0; i < side; ++i) std::memcpy(target + (i * to), &rows[i], 16);
}

/// `rows` is contiguous in the source and `columns` in the target. A tile stays in the cache.
template <class Element>
void transpose(const Loop rows, const Loop columns, const Element* source, Element* target) {
  constexpr Index side = 16 / sizeof(Element);
  constexpr Index tile = 64;
  const Index height = rows.count / side * side;
  const Index width = columns.count / side * side;
  for (Index top = 0; top < height; top += tile) {
    for (Index left = 0; left < width; left += tile) {
      for (Index i = top; i < std::min(top + tile, height); i += side) {
        for (Index j = left; j < std::min(left + tile, width); j += side) {
          transpose_square(source + i + (j * columns.from), columns.from,
                           target + (i * rows.to) + j, rows.to, std::make_index_sequence<side>());
        }
      }
    }
  }
  for (Index i = 0; i < rows.count; ++i) {
    for (Index j = i < height ? width : 0; j < columns.count; ++j)
      target[(i * rows.to) + j] = source[i + (j * columns.from)];
  }
}

template <class Element>
void copy_loops(std::span<const Loop> loops, const Element* source, Element* target) {
  const auto [count, from, to] = loops[0];
  if (loops.size() == 2 && from == 1 && loops[1].to == 1 && loops[1].from != 0) {
    transpose(loops[0], loops[1], source, target);
  } else if (loops.size() > 1) {
    for (Index i = 0; i < count; ++i)
      copy_loops(loops.subspan(1), source + (i * from), target + (i * to));
  } else if (from == 1 && to == 1) {
    std::copy_n(source, count, target);
  } else if (from == 0 && to == 1) {
    // memcpy has the processor's widest stores, which a loop here has not.
    constexpr Index seed = 256;
    std::fill_n(target, std::min(count, seed), *source);
    for (Index done = seed; done < count; done += std::min<Index>(done, 4096))
      std::copy_n(target, std::min<Index>({done, 4096, count - done}), target + done);
  } else {
    for (Index i = 0; i < count; ++i) target[i * to] = source[i * from];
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
  keep_some_freed_memory();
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
  const auto bytes = static_cast<Index>(from.bytes());
  const bool is_large = bytes >= 2 * shared_piece;
  if (from.is_contiguous() && to.is_contiguous() &&
      (!is_large || std::abs(to.data - from.data) < bytes)) {
    std::memmove(to.data, from.data, bytes);
    return;
  }
  const std::vector<Loop> loops = loops_of(from, to);
  with_element_type(from.dtype, [&]<class Element>(Element) {
    const auto* source = from.as<const Element>();
    if (!is_large) return copy_loops<Element>(loops, source, to.as<Element>());
    const Loop outer = loops[0];
    // A transposition reads whole cache lines only if it has that many rows.
    const Index least = outer.from == 1 ? 64 : 1;
    share(outer.count, ceil_div(ceil_div(outer.count, bytes / shared_piece), least) * least,
          [&](Index first, Index count) {
            std::vector<Loop> own = loops;
            own[0].count = count;
            copy_loops<Element>(own, source + (first * outer.from),
                                to.as<Element>() + (first * outer.to));
          });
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
  std::atomic<bool> differ = false;
  const auto compare = [&](Index first, Index count) {
    if (std::memcmp(a.data + first, b.data + first, count) != 0) differ = true;
  };
  const auto bytes = static_cast<Index>(a.bytes());
  if (bytes < 2 * shared_piece) {
    compare(0, bytes);
  } else {
    share(bytes, shared_piece, compare);
  }
  if (!differ) return elements;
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
