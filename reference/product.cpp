#include <opdiff/reference/product.h>

#include <Eigen/Core>

namespace opdiff {

void OPDIFF_PRODUCT(const ProductCall& call) {
  using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Stride = Eigen::OuterStride<>;
  using Input = Eigen::Map<const Rows, Eigen::Unaligned, Stride>;

  const Input a(call.a, call.m, call.k, Stride(call.a_stride));
  Eigen::Map<Rows, Eigen::Unaligned, Stride> c(call.c, call.m, call.n, Stride(call.c_stride));
  if (call.b_transposed) {
    c.noalias() = a * Input(call.b, call.n, call.k, Stride(call.b_stride)).transpose();
  } else {
    c.noalias() = a * Input(call.b, call.k, call.n, Stride(call.b_stride));
  }
}

}  // namespace opdiff
