// The bridge between tensors and Eigen. Internal: public headers expose no Eigen.
#pragma once

#include <opdiff/core/convert.h>
#include <opdiff/core/tensor.h>

#include <Eigen/Core>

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

Matrix multiply(const MatrixView& a, const MatrixView& b);
/// a b^T
Matrix multiply_transposed(const MatrixView& a, const MatrixView& b);

}  // namespace opdiff
