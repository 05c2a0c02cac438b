// The matrix product. `multiply` in matrix.h is the plain way to call it. Internal.
#pragma once

#include <opdiff/core/tensor.h>

namespace opdiff {

/// Some doubles as a matrix. Steps are in elements.
template <class Element>
struct Strided {
  Element* data;
  Index rows;
  Index columns;
  Index row_step;
  Index column_step = 1;
};

/// A right operand, copied into panels that stream through the cache.
class Panels {
 public:
  /// The terms that are summed in one chain, before that sum is added to the result in fp64.
  static constexpr Index chain = 256;
  /// The width of a panel.
  static constexpr Index panel_bytes = 256;

  /// `precision` is that of both operands and of the chains: fp64 or fp32.
  Panels(const Strided<const double>& b, DType precision);

  [[nodiscard]] Index columns() const { return columns_; }

  /// c += a times the block of b that begins there. The rows of a and c must be contiguous.
  void multiply_add(const Strided<const double>& a, Index first_row, Index first_column,
                    const Strided<double>& c) const;

 private:
  DType precision_;
  Index rows_;
  Index columns_;
  Storage elements_;
};

}  // namespace opdiff
