// Eigen's array expressions, evaluated with the processor's widest vectors. Eigen itself keeps to
// those that it was compiled for, and one binary must run on any x86-64. Internal.
#pragma once

#include <opdiff/core/simd.h>
#include <opdiff/reference/matrix.h>

#include <array>
#include <cmath>
#include <limits>

namespace opdiff {

#ifdef __x86_64__
template <class Loops>
[[gnu::flatten, gnu::target("avx512f,avx512vl,avx512dq,avx512bw")]] void on_avx512(
    const Loops& loops) {
  loops();
}

template <class Loops>
[[gnu::flatten, gnu::target("avx2")]] void on_avx2(const Loops& loops) {
  loops();
}
#endif

/// Calls `loops`, compiled for the SIMD level in use.
template <class Loops>
void vectorised(const Loops& loops) {
#ifdef __x86_64__
  if (const SimdLevel level = simd_level(); level >= SimdLevel::avx2) {
    (level == SimdLevel::avx512 ? on_avx512<Loops> : on_avx2<Loops>)(loops);
    return;
  }
#endif
  loops();
}

/// `target = expression`, which may read the element that it replaces.
template <class Expression>
void set(Eigen::Ref<Matrix> target, const Expression& expression) {
  const Eigen::internal::evaluator<Expression> elements(expression);
  vectorised([&] {
    const Index columns = target.cols();
    for (Index i = 0; i < target.rows(); ++i) {
      double* row = target.data() + (i * target.outerStride());
#pragma omp simd
      for (Index j = 0; j < columns; ++j) row[j] = elements.coeff(i, j);
    }
  });
}

template <class Expression>
Matrix evaluated(const Expression& expression) {
  Matrix values(expression.rows(), expression.cols());
  set(values, expression);
  return values;
}

/// Joins each row's elements, in an order that is the same at every SIMD level.
template <class Expression, class Join>
Column fold_rows(const Expression& expression, double start, Join join) {
  constexpr Index width = 32;
  const Eigen::internal::evaluator<Expression> elements(expression);
  Column totals(expression.rows());
  vectorised([&] {
    const Index columns = expression.cols();
    const Index whole = columns - (columns % width);
    for (Index i = 0; i < totals.size(); ++i) {
      std::array<double, width> lanes;
      lanes.fill(start);
      for (Index first = 0; first < whole; first += width) {
#pragma omp simd
        for (Index j = 0; j < width; ++j) lanes[j] = join(lanes[j], elements.coeff(i, first + j));
      }
      for (Index j = 0; j < 8; ++j)
        lanes[j] = join(join(lanes[j], lanes[j + 8]), join(lanes[j + 16], lanes[j + 24]));
      double total = start;
      for (Index j = 0; j < 8; ++j) total = join(total, lanes[j]);
      for (Index j = whole; j < columns; ++j) total = join(total, elements.coeff(i, j));
      totals[i] = total;
    }
  });
  return totals;
}

template <class Expression>
Column row_sums(const Expression& expression) {
  return fold_rows(expression, 0, [](double sum, double x) { return sum + x; });
}

template <class Expression>
Column row_means(const Expression& expression) {
  return row_sums(expression) / static_cast<double>(expression.cols());
}

/// NaNs are passed over.
template <class Expression>
Column row_maxima(const Expression& expression) {
  return fold_rows(expression, -std::numeric_limits<double>::infinity(),
                   [](double most, double x) { return x > most ? x : most; });
}

/// For use in those: Eigen's own square root is not a form that compilers vectorise.
template <class Expression>
auto roots(const Expression& expression) {
  return expression.unaryExpr([](double x) { return std::sqrt(x); });
}

/// With 0 in place of infinities and NaNs.
template <class Expression>
auto finite(const Expression& expression) {
  return expression.unaryExpr(
      [](double x) { return std::abs(x) < std::numeric_limits<double>::infinity() ? x : 0; });
}

}  // namespace opdiff
