#include <opdiff/core/values.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/threads.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace opdiff {
namespace {

void store(const Conversion& conversion, const double* values, std::byte* target, Index count) {
  if (conversion.dtype == DType::int64) {
    std::copy_n(values, count, reinterpret_cast<std::int64_t*>(target));
  } else if (conversion.dtype == DType::int32) {
    std::copy_n(values, count, reinterpret_cast<std::int32_t*>(target));
  } else if (conversion.dtype == DType::uint8) {
    std::copy_n(values, count, reinterpret_cast<std::uint8_t*>(target));
  } else {
    encode(conversion, values, target, count);
  }
}

void load(DType dtype, const std::byte* source, double* values, Index count) {
  if (dtype == DType::int64) {
    std::copy_n(reinterpret_cast<const std::int64_t*>(source), count, values);
  } else if (dtype == DType::int32) {
    std::copy_n(reinterpret_cast<const std::int32_t*>(source), count, values);
  } else if (dtype == DType::uint8) {
    std::copy_n(reinterpret_cast<const std::uint8_t*>(source), count, values);
  } else {
    decode(dtype, source, values, count);
  }
}

}  // namespace

void read_values(const Tensor& tensor, double* values) {
  constexpr Index long_row = 32;
  if (tensor.is_contiguous()) {
    load(tensor.dtype, tensor.data, values, tensor.size());
  } else if (tensor.rank() == 2 && tensor.strides[1] == 1 && tensor.shape[1] >= long_row) {
    const Index step = tensor.strides[0] * static_cast<Index>(size_of(tensor.dtype));
    const Index length = tensor.shape[1];
    const auto bytes = std::min<Index>(length * static_cast<Index>(size_of(tensor.dtype)), 1024);
    for (Index row = 0; row < tensor.shape[0]; ++row) {
      // The processor does not foresee the jump to another row.
      const std::byte* ahead = tensor.data + (std::min(row + 4, tensor.shape[0] - 1) * step);
      for (Index i = 0; i < bytes; i += 64) __builtin_prefetch(ahead + i);
      load(tensor.dtype, tensor.data + (row * step), values + (row * length), length);
    }
  } else {
    read_values(copy_of(tensor), values);
  }
}

std::vector<double> read_values(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  read_values(tensor, values.data());
  return values;
}

double value_at(Tensor tensor, const Shape& index) {
  for (const Index i : index) tensor = tensor[i];
  return read_values(tensor)[0];
}

void write_values(const double* values, const Tensor& tensor, Rounding rounding) {
  const Tensor staged = tensor.is_contiguous() ? tensor : Tensor::empty(tensor.dtype, tensor.shape);
  store({tensor.dtype, rounding}, values, staged.data, staged.size());
  if (staged.data != tensor.data) copy_elements(staged, tensor);
}

Tensor make_tensor(DType dtype, const Shape& shape, const std::vector<double>& values) {
  if (element_count(shape) != std::ssize(values)) {
    throw UsageError(fmt::format("{} values do not fill the shape {}", values.size(), shape));
  }
  Tensor tensor = Tensor::empty(dtype, shape);
  write_values(values.data(), tensor);
  return tensor;
}

Tensor generate_tensor(DType dtype, const Shape& shape, const Generator& generator) {
  constexpr Index piece = 2048;  // stays in the first-level cache
  Tensor tensor = Tensor::empty(dtype, shape);
  parallel_ranges(tensor.size(), 32 * piece, [&](Index first, Index count) {
    std::array<double, piece> values;
    for (Index start = first; start < first + count; start += piece) {
      const Index length = std::min(piece, first + count - start);
      generator(start, length, values.data());
      store({dtype, Rounding::nearest_even, Overflow::saturate}, values.data(),
            tensor.data + (start * size_of(dtype)), length);
    }
  });
  return tensor;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  const Tensor source = contiguous(tensor);
  const Tensor flat{source.data, source.dtype, {source.size()}, {1}};
  Tensor result = Tensor::empty(dtype, tensor.shape);
  parallel_ranges(flat.size(), 1 << 14, [&](Index first, Index count) {
    std::byte* target = result.data + (first * size_of(dtype));
    if (dtype == DType::fp64) {
      read_values(flat.slice(0, first, count), reinterpret_cast<double*>(target));
    } else {
      store({dtype}, read_values(flat.slice(0, first, count)).data(), target, count);
    }
  });
  return result;
}

Tensor pack_fp4(const Tensor& codes, std::size_t axis) {
  const Tensor source = contiguous(codes);
  Shape shape = codes.shape;
  shape[axis] /= 2;
  Tensor bytes = Tensor::empty(DType::uint8, shape);
  const Index run = bytes.strides[axis];
  for (Index start = 0, size = bytes.size(); start < size; start += run) {
    const std::byte* low = source.data + (2 * start);
    for (Index i = 0; i < run; ++i) bytes.data[start + i] = low[i] | (low[run + i] << 4);
  }
  return bytes;
}

Tensor unpack_fp4(const Tensor& bytes, std::size_t axis) {
  const Tensor source = contiguous(bytes);
  Shape shape = bytes.shape;
  shape[axis] *= 2;
  Tensor codes = Tensor::empty(DType::e2m1, shape);
  const Index run = codes.strides[axis];
  for (Index start = 0, size = bytes.size(); start < size; start += run) {
    std::byte* low = codes.data + (2 * start);
    for (Index i = 0; i < run; ++i) {
      low[i] = source.data[start + i] & std::byte{15};
      low[run + i] = source.data[start + i] >> 4;
    }
  }
  return codes;
}

}  // namespace opdiff
