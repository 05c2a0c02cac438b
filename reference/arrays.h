// Eigen's array expressions, evaluated with the processor's widest vectors. Eigen itself keeps to
// those that it was compiled for, and one binary must run on any x86-64. Internal.
#pragma once

#include <opdiff/core/simd.h>
#include <opdiff/reference/matrix.h>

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

template <class Expression>
Column row_sums(const Expression& expression) {
  const Eigen::internal::evaluator<Expression> elements(expression);
  Column sums(expression.rows());
  vectorised([&] {
    const Index columns = expression.cols();
    for (Index i = 0; i < sums.size(); ++i) {
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index j = 0; j < columns; ++j) sum += elements.coeff(i, j);
      sums[i] = sum;
    }
  });
  return sums;
}

template <class Expression>
Column row_means(const Expression& expression) {
  return row_sums(expression) / static_cast<double>(expression.cols());
}

/// NaNs are passed over.
template <class Expression>
Column row_maxima(const Expression& expression) {
  const Eigen::internal::evaluator<Expression> elements(expression);
  Column maxima(expression.rows());
  vectorised([&] {
    const Index columns = expression.cols();
    for (Index i = 0; i < maxima.size(); ++i) {
      double most = -std::numeric_limits<double>::infinity();
#pragma omp simd reduction(max : most)
      for (Index j = 0; j < columns; ++j) {
        const double value = elements.coeff(i, j);
        most = value > most ? value : most;
      }
      maxima[i] = most;
    }
  });
  return maxima;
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
