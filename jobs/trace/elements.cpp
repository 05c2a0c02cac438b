#include <opdiff/jobs/trace/elements.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/values.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace opdiff::trace {
namespace {

Tensor shape_alone(const Shape& shape) {
  return {nullptr, DType::uint8, shape, contiguous_strides(shape)};
}

}  // namespace

Tensor reshaped(const Tensor& tensor, const Shape& shape) {
  if (element_count(shape) != tensor.size())
    throw UsageError(fmt::format("the shape {} cannot become {}", tensor.shape, shape));
  Tensor result = tensor.data == nullptr ? tensor : contiguous(tensor);
  result.shape = shape;
  result.strides = contiguous_strides(shape);
  return result;
}

bool fits(const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype) return true;
  const std::vector<double> values = read_values(tensor);
  std::vector<double> rounded = values;
  round_values({dtype}, rounded.data(), rounded.size());
  return std::ranges::equal(values, rounded, [](double value, double kept) {
    return value == kept || !std::isfinite(value);
  });
}

Tensor Rearrangement::apply(Tensor tensor) const {
  if (!channels.empty()) {
    if (tensor.rank() == 0 || channels[1] > tensor.shape.back())
      throw UsageError(fmt::format("the shape {} has no channels {}", tensor.shape, channels));
    tensor.shape.back() = channels[1] - channels[0];
    if (tensor.data != nullptr)
      tensor.data += channels[0] * tensor.strides.back() * size_of(tensor.dtype);
  }
  if (!reshape.empty()) {
    Shape shape = reshape;
    std::ranges::replace(shape, -1, tensor.size() / std::abs(element_count(reshape)));
    if (element_count(shape) != tensor.size())
      throw UsageError(fmt::format("the shape {} cannot become {}", tensor.shape, reshape));
    tensor = reshaped(tensor, shape);
  }
  if (permute.empty()) return tensor;
  if (permute.size() != tensor.rank())
    throw UsageError(fmt::format("permute {} does not fit the shape {}", permute, tensor.shape));
  return tensor.permute(permute);
}

Shape View::final_shape() const {
  return rearrangement == nullptr ? shape : rearrangement->apply(shape_alone(shape)).shape;
}

bool View::is_streamed() const {
  return stored->read_part && !stored->fortran_order && !stored->big_endian &&
         (rearrangement == nullptr ||
          (rearrangement->channels.empty() && rearrangement->permute.empty()));
}

Elements::Elements(View view) : view_(std::move(view)), size_(element_count(view_.final_shape())) {
  if (view_.is_streamed()) return;
  try {
    loaded_ = reshaped(read_as(*view_.stored, dtype(), view_.stored->shape), view_.shape);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("{}: {}", view_.stored->name, error.what()));
  }
  if (view_.rearrangement != nullptr) loaded_ = contiguous(view_.rearrangement->apply(loaded_));
}

void Elements::read_into(std::byte* target, Index first, Index count) const try {
  const std::size_t width = size_of(dtype());
  const Index present = std::clamp<Index>(size_ - first, 0, count);
  if (loaded_.data == nullptr) {
    view_.stored->read_part(first * width, target, present * width);
  } else if (present > 0) {
    std::memcpy(target, loaded_.data + (first * width), present * width);
  }
  std::memset(target + (present * width), 0, (count - present) * width);
} catch (const UsageError& error) {
  throw UsageError(fmt::format("{}: {}", view_.stored->name, error.what()));
}

Tensor Elements::read(Index first, Index count) const {
  Tensor part = Tensor::empty(dtype(), {count});
  read_into(part.data, first, count);
  return part;
}

Tensor Elements::whole() const { return reshaped(read(0, size_), view_.final_shape()); }

Tensor Elements::rows(const std::vector<Index>& rows, Index width) const {
  Tensor result = Tensor::empty(dtype(), {std::ssize(rows), width});
  for (Index start = 0, end = 1; start < std::ssize(rows); start = end++) {
    while (end < std::ssize(rows) && rows[end] == rows[end - 1] + 1) ++end;
    read_into(result[start].data, rows[start] * width, (end - start) * width);
  }
  return result;
}

}  // namespace opdiff::trace
