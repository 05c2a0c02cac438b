// Turns an operator's sources of rounding error into an Expectation.
#pragma once

#include <opdiff/ops/path.h>
#include <opdiff/ops/signature.h>
#include <opdiff/reference/arrays.h>
#include <opdiff/tolerance/expectation.h>

#include <functional>

namespace opdiff {

/// Consecutive rows of an output, in the sense of `expect`'s `row_length`.
struct Rows {
  Index first;
  Index count;

  /// Those rows of a matrix or a column that has all of them.
  template <class Array>
  [[nodiscard]] auto of(const Array& all) const {
    return all.middleRows(first, count);
  }
};

/// Per element: how far a rounding can move it, to first order. Called from any thread, on a few
/// rows at a time, so that no scale is ever held whole.
using Scale = std::function<Matrix(const Rows&)>;

/// A sound kernel's results, before their final rounding.
struct Emulation {
  std::string name;
  Matrix values;  ///< on the sample
  /// Or on any rows. A narrow one is then run on all: a factor near a power of two makes a row's
  /// roundings alike, which no sample of other rows shows.
  std::function<Matrix(const Rows&)> on_rows;
};

/// One source of rounding error.
struct Term {
  enum class Width : std::uint8_t { fp32, narrow };

  std::string source;
  Width width;
  Scale scale;
  double floor;  ///< the least spread
  std::vector<Emulation> emulations;
  /// Whether all of a row can share one of its roundings, as it does that of a sum.
  bool is_shared = false;
};

/// The elements that are emulated, counted in row-major order. A row of it lies in one row of
/// gains.
using Sample = Eigen::Array<Index, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The floor for `count` independent roundings at that epsilon.
double rounding_floor(double epsilon, double count = 1);

/// On such a path, sound kernels stay well within the floor of its one narrow term.
bool is_plain_16_bit(const Path& path);

/// A scale stops shrinking where the rounded value turns subnormal. An exact 0 stays.
template <class Expression>
auto floored(double smallest_normal, const Expression& scale) {
  return scale.unaryExpr([=](double x) {
    const double least = x * 0x1p500 > smallest_normal ? smallest_normal : x * 0x1p500;
    return x < least ? least : x;
  });
}

/// The same, evaluated.
template <class Expression>
Matrix at_least(double smallest_normal, const Expression& scale) {
  return evaluated(floored(smallest_normal, scale));
}

/// Makes some rows of a reference, as a `Scale` does.
using Reference = std::function<Matrix(const Rows&)>;
/// Those of a contiguous fp64 tensor.
Reference rows_in(const Tensor& reference, Index row_length);

/// Measures each term's spread on the sample. Gains are taken over `row_length` elements at a time.
/// It keeps the functions, so they must own what they use.
Expectation expect_lazily(const TensorSpec& output, Reference reference, Index row_length,
                          const Sample& sample, std::vector<Term> terms);

/// The same with whole rows as the sample, for emulations that run on any.
Expectation expect_lazily(const TensorSpec& output, Reference reference,
                          const std::vector<Index>& rows, std::vector<Term> terms);

/// The first, worked out at once.
Expectation expect(const TensorSpec& output, const Tensor& reference, Index row_length,
                   const Sample& sample, std::vector<Term> terms);

}  // namespace opdiff
