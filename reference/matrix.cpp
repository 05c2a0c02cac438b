#include <opdiff/reference/matrix.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>

namespace opdiff {

Matrix to_matrix(const Tensor& tensor) {
  const Index columns = tensor.shape.back();
  Matrix values(tensor.size() / columns, columns);
  read_values(tensor, values.data());
  return values;
}

Tensor to_tensor(const MatrixView& values) {
  Tensor tensor = Tensor::empty(DType::fp64, {values.rows(), values.cols()});
  as_matrix(tensor) = values;
  return tensor;
}

Eigen::Map<Matrix> as_matrix(const Tensor& tensor) {
  const Index columns = tensor.shape.back();
  return {tensor.as<double>(), tensor.size() / columns, columns};
}

Matrix rounded(const Conversion& conversion, Matrix values) {
  round_values(conversion, values.data(), values.size());
  return values;
}

Matrix rows_of(const Tensor& tensor, Index first_row, Index rows) {
  return to_matrix(tensor.slice(0, first_row, rows));
}

Tensor in_pieces(const Shape& shape, const RowSource& make) {
  Tensor result = Tensor::empty(DType::fp64, shape);
  const Index length = result.strides[0];
  parallel_ranges(shape[0], ceil_div(8192, length), [&](Index first, Index rows) {
    std::copy_n(make(first, rows).data(), rows * length, result.as<double>() + (first * length));
  });
  return result;
}

Strided<const double> strided(const MatrixView& values) {
  return {values.data(), values.rows(), values.cols(), values.outerStride()};
}

Strided<const double> transposed(const MatrixView& values) {
  return {values.data(), values.cols(), values.rows(), 1, values.outerStride()};
}

void multiply_add(const MatrixView& a, const Panels& b, Eigen::Ref<Matrix> c, Index first_row,
                  Index first_column) {
  b.multiply_add(strided(a), first_row, first_column,
                 {c.data(), c.rows(), c.cols(), c.outerStride()});
}

Matrix multiply(const MatrixView& a, const MatrixView& b) {
  Matrix c = Matrix::Zero(a.rows(), b.cols());
  multiply_add(a, Panels(strided(b), DType::fp64), c);
  return c;
}

}  // namespace opdiff
