#include <opdiff/reference/matrix.h>

#include <opdiff/core/simd.h>
#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/reference/product.h>

namespace opdiff {
namespace {

// Eigen's own threading would change the bits with the thread count; fixed bands of rows do not.
Matrix product(const MatrixView& a, const MatrixView& b, bool b_transposed) {
  constexpr Index band = 256;
  auto* function = product_baseline;
  if (simd_level() == SimdLevel::avx2) function = product_avx2;
  if (simd_level() == SimdLevel::avx512) function = product_avx512;

  Matrix c(a.rows(), b_transposed ? b.rows() : b.cols());
  parallel_ranges(a.rows(), band, [&](Index first, Index rows) {
    function({rows, c.cols(), a.cols(), a.row(first).data(), a.outerStride(), b.data(),
              b.outerStride(), b_transposed, c.row(first).data(), c.cols()});
  });
  return c;
}

}  // namespace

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

Matrix multiply(const MatrixView& a, const MatrixView& b) { return product(a, b, false); }

Matrix multiply_transposed(const MatrixView& a, const MatrixView& b) { return product(a, b, true); }

}  // namespace opdiff
