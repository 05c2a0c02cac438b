// Moves a tensor's elements to and from doubles, in row-major order whatever its strides.
#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/core/tensor.h>

#include <functional>
#include <vector>

namespace opdiff {

void read_values(const Tensor& tensor, double* values);
std::vector<double> read_values(const Tensor& tensor);

double value_at(Tensor tensor, const Shape& index);

/// Rounds once into the tensor's format.
void write_values(const double* values, const Tensor& tensor,
                  Rounding rounding = Rounding::nearest_even);

Tensor make_tensor(DType dtype, const Shape& shape, const std::vector<double>& values);

/// Writes the values of the elements [first, first + count).
using Generator = std::function<void(Index first, Index count, double* values)>;

/// A contiguous tensor, made in pieces on all threads. Values beyond the format saturate.
Tensor generate_tensor(DType dtype, const Shape& shape, const Generator& generator);

/// A contiguous copy in another format, rounded once.
Tensor converted(const Tensor& tensor, DType dtype);

/// e2m1 codes, two to a byte along `axis`, whose size must be even.
Tensor pack_fp4(const Tensor& codes, std::size_t axis);
Tensor unpack_fp4(const Tensor& bytes, std::size_t axis);

}  // namespace opdiff
