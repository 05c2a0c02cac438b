// The bridge between tensors and Eigen. Internal: public headers expose no Eigen.
#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/core/tensor.h>
#include <opdiff/reference/product.h>

#include <Eigen/Core>

#include <functional>

namespace opdiff {

/// An Eigen array, so that * and / are element by element; `multiply` is the matrix product.
using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using MatrixView = Eigen::Ref<const Matrix>;
using Column = Eigen::ArrayXd;

/// The values of any tensor: its last axis gives the columns, and the others the rows.
Matrix to_matrix(const Tensor& tensor);

/// A copy, in fp64.
Tensor to_tensor(const MatrixView& values);
/// The same arrangement of a contiguous fp64 tensor, in place.
Eigen::Map<Matrix> as_matrix(const Tensor& tensor);

Matrix rounded(const Conversion& conversion, Matrix values);

/// The rows from `first_row` on of any tensor, as `to_matrix` gives them.
Matrix rows_of(const Tensor& tensor, Index first_row, Index rows);

/// Makes the rows `(first_row, rows)` of a matrix, on any thread.
using RowSource = std::function<Matrix(Index, Index)>;
/// A contiguous fp64 tensor whose first axis has those rows, made a few at a time on all threads.
Tensor in_pieces(const Shape& shape, const RowSource& make);

Strided<const double> strided(const MatrixView& values);
Strided<const double> transposed(const MatrixView& values);

/// c += a times the block of b that begins there.
void multiply_add(const MatrixView& a, const Panels& b, Eigen::Ref<Matrix> c, Index first_row = 0,
                  Index first_column = 0);
Matrix multiply(const MatrixView& a, const MatrixView& b);

}  // namespace opdiff
