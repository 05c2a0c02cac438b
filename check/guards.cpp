#include <opdiff/check/guards.h>

#include <opdiff/check/describe.h>
#include <opdiff/core/convert.h>
#include <opdiff/core/threads.h>
#include <opdiff/ops/layout.h>

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace opdiff {
namespace {

/// Stray reads of an input must not pass for an output that was never written.
enum class Side : std::uint8_t { input, output };

/// The bits of one element, in the low bytes.
std::uint64_t poison_of(DType dtype, Side side, int repeat) {
  const std::size_t bits = 8 * size_of(dtype);
  const bool has_one_nan =
      !is_integer(dtype) && format_of(dtype).encoding == Encoding::unsigned_zero;
  if (repeat % 2 == 0 && has_one_nan) return format_of(dtype).sign_bit();
  // All ones is a NaN that no arithmetic produces, and -1 as an integer.
  if (repeat % 2 == 0) return ~0ULL >> (64 - bits);
  if (is_integer(dtype)) return 1ULL << (bits - 2);
  const Format& format = format_of(dtype);
  const std::uint64_t huge = format.largest_code() - (side == Side::input ? 2 : 1);
  return (format.sign_bit() | huge) << format.padding_bits;
}

/// Puts those bits in every element.
void fill(const Tensor& tensor, std::uint64_t bits) {
  copy_elements(broadcast({reinterpret_cast<std::byte*>(&bits), tensor.dtype}, tensor.shape),
                tensor);
}

/// The elements of a contiguous tensor that have those bits, or with `equal` false, others.
std::vector<Index> elements_with(std::uint64_t bits, bool equal, const Tensor& tensor) {
  std::vector<Index> elements;
  with_element_type(tensor.dtype, [&]<class Element>(Element) {
    const auto* data = tensor.as<const Element>();
    const auto wanted = static_cast<Element>(bits);
    std::atomic<bool> found = false;  // these loops vectorise, and nearly always spare the last
    parallel_ranges(tensor.size(), 1 << 21, [&](Index first, Index count) {
      Element any = 0;
      for (Index i = first; i < first + count; ++i)
        any |= static_cast<Element>((data[i] == wanted) == equal);
      if (any != 0) found = true;
    });
    for (Index i = 0, count = found ? tensor.size() : 0; i < count; ++i) {
      if ((data[i] == wanted) == equal) elements.push_back(i);
    }
  });
  return elements;
}

/// One extent of a tensor's storage, bands included, as one row.
Tensor row_of(const Storage::Extent& extent, const Tensor& tensor) {
  return {tensor.storage->data() + extent.offset,
          tensor.dtype,
          {static_cast<Index>(extent.size / size_of(tensor.dtype))},
          {1},
          tensor.storage};
}

/// A band holds a tile of 128 rows, so that an overrun lands in it and not in the heap.
Tensor allocate(const TensorSpec& spec, Side side, int repeat) {
  Tensor tensor{nullptr, spec.dtype, spec.shape, spec.strides()};
  const auto width = static_cast<Index>(size_of(spec.dtype));
  const std::size_t rank = spec.shape.size();
  const Index row =
      rank < 2 ? 1 : tensor.strides[spec.order.empty() ? rank - 2 : spec.order[rank - 2]];
  const Index band = ceil_div(std::clamp<Index>(128 * row * width, 4096, 1 << 18), 256) * 256;
  // An offset that wraps around lands in the lead, where it reads zeros and harms nothing.
  const Index lead = spec.far_axis ? far_offset * width : 0;
  const auto banded = [&](const Tensor& part) -> std::size_t {
    return (2 * band) + spec.offset + (part.span() * width);
  };
  std::vector<Storage::Extent> extents;
  for (Index i = 0; spec.far_axis && i < spec.shape[*spec.far_axis]; ++i) {
    extents.push_back(
        {static_cast<std::size_t>(lead + (i * tensor.strides[*spec.far_axis] * width)),
         banded(tensor.slice(*spec.far_axis, 0, 1))});
  }
  tensor.storage = spec.far_axis ? std::make_shared<Storage>(lead + banded(tensor), extents)
                                 : std::make_shared<Storage>(banded(tensor));
  tensor.data = tensor.storage->data() + lead + band + spec.offset;
  const std::uint64_t poison = poison_of(spec.dtype, side, repeat);
  for (const Storage::Extent& extent : tensor.storage->extents()) {
    const Tensor whole = row_of(extent, tensor);
    if (side == Side::output || spec.far_axis || tensor.span() != tensor.size()) {
      fill(whole, poison);
      continue;
    }
    // An input is about to be copied over the rest.
    const Index before = (band + spec.offset) / width;
    fill(whole.slice(0, 0, before), poison);
    fill(whole.slice(0, before + tensor.size(), whole.size() - before - tensor.size()), poison);
  }
  return tensor;
}

bool is_all(std::uint64_t bits, std::size_t width, const std::byte* start, const std::byte* end) {
  return std::memcmp(start, &bits, width) == 0 &&
         std::memcmp(start, start + width, end - start - width) == 0;
}

/// `tensor` lies in `whole`.
std::optional<Finding> check_extent(const TensorSpec& spec, const Tensor& tensor,
                                    const Tensor& whole, std::uint64_t poison) {
  const std::size_t width = size_of(tensor.dtype);
  if (tensor.span() == tensor.size() && is_all(poison, width, whole.data, tensor.data) &&
      is_all(poison, width, tensor.data + tensor.bytes(), whole.data + whole.bytes()))
    return {};
  // With poison put back into the tensor's own elements, a copy must be poison throughout.
  const Tensor copy = copy_of(whole);
  const Index offset = tensor.data - whole.data;
  fill({copy.data + offset, tensor.dtype, tensor.shape, tensor.strides}, poison);
  const std::vector<Index> written = elements_with(poison, false, copy);
  if (written.empty()) return {};

  const Index first = written[0] - (offset / static_cast<Index>(width));
  std::string place = fmt::format("in the padding, at element offset {}", first);
  if (first < 0) place = fmt::format("{} before its start", -first);
  if (first >= tensor.span())
    place = fmt::format("{} past its last element", first - tensor.span() + 1);
  return Finding{Kind::out_of_bounds,
                 fmt::format("writes {} outside {}; the first is {}",
                             counted(std::ssize(written), "element"), spec.name, place),
                 spec.name};
}

std::optional<Finding> check_bands(const TensorSpec& spec, const Tensor& tensor, Side side,
                                   int repeat) {
  const std::vector<Storage::Extent>& extents = tensor.storage->extents();
  const auto far_axis = std::ranges::max_element(tensor.strides) - tensor.strides.begin();
  for (Index i = 0; i < std::ssize(extents); ++i) {
    const Tensor part = tensor.storage->is_sparse() ? tensor.slice(far_axis, i, 1) : tensor;
    if (auto finding = check_extent(spec, part, row_of(extents[i], tensor),
                                    poison_of(spec.dtype, side, repeat)))
      return finding;
  }
  return {};
}

}  // namespace

GuardedCall::GuardedCall(const Signature& signature, const Tensors& inputs, int repeat)
    : repeat_(repeat) {
  for (const TensorSpec& spec : signature.inputs) {
    inputs_.assign(spec.name, allocate(spec, Side::input, repeat));
    copy_elements(inputs[spec.name], inputs_[spec.name]);
  }
  for (const TensorSpec& spec : signature.outputs) {
    outputs_.assign(spec.name, spec.overwrites.empty() ? allocate(spec, Side::output, repeat)
                                                       : inputs_[spec.overwrites]);
  }
}

std::vector<Finding> GuardedCall::trespasses(const Signature& signature,
                                             const Tensors& originals) const {
  std::vector<Finding> findings;
  for (const TensorSpec& spec : signature.outputs) {
    const Side side = spec.overwrites.empty() ? Side::output : Side::input;
    if (auto finding = check_bands(spec, outputs_[spec.name], side, repeat_))
      findings.push_back(*finding);
  }
  for (const TensorSpec& spec : signature.inputs) {
    const bool holds_result = std::ranges::find(signature.outputs, spec.name,
                                                &TensorSpec::overwrites) != signature.outputs.end();
    if (holds_result) continue;
    const Tensor& tensor = inputs_[spec.name];
    if (auto finding = check_bands(spec, tensor, Side::input, repeat_))
      findings.push_back(*finding);
    const std::vector<Index> changed = differing_elements(tensor, originals[spec.name]);
    if (!changed.empty()) {
      findings.push_back(describe(Kind::input_modified, "changes its input " + spec.name, spec,
                                  changed, tensor, originals[spec.name]));
    }
  }
  return findings;
}

std::vector<Index> GuardedCall::unwritten(const TensorSpec& output) const {
  if (!output.overwrites.empty()) return {};
  const Tensor& values = outputs_[output.name];
  return elements_with(poison_of(values.dtype, Side::output, repeat_), true, contiguous(values));
}

}  // namespace opdiff
