#include <opdiff/tolerance/measured.h>

#include <opdiff/core/random.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/terms.h>

#include <cmath>
#include <numeric>

namespace opdiff {
namespace {

/// The precision of the roundings that the path admits inside a kernel.
const Format& inner_format(const Path& path) {
  return format_of(path.is_fp8() ? path.result : path.operand);
}

/// Whole numbers throughout are masks or indices, which no kernel rounds.
bool may_be_shaken(const Tensor& wide) {
  if (is_integer(wide.dtype)) return false;
  const auto* values = wide.as<const double>();
  return std::any_of(values, values + wide.size(), [](double x) { return x != std::trunc(x); });
}

/// Each value moved up or down by the share `step`.
Tensor shaken(const Tensor& wide, const Random& random, double step) {
  return generate_tensor(DType::fp64, wide.shape, [&](Index first, Index count, double* values) {
    random.fill_uniform(first, count, values);
    for (Index i = 0; i < count; ++i)
      values[i] = wide.as<const double>()[first + i] * (1 + std::copysign(step, values[i] - 0.5));
  });
}

/// Gains need rows, so a vector is cut into some.
Index row_length_of(const Shape& shape) {
  if (shape.size() > 1) return shape.back();
  const Index size = element_count(shape);
  Index length = std::clamp<Index>(size / margins::least_count, 1, 1024);
  while (size % length != 0) --length;
  return length;
}

Eigen::Map<Matrix> in_rows(const Tensor& wide) {
  const Index length = row_length_of(wide.shape);
  return {wide.as<double>(), wide.size() / length, length};
}

Matrix finite_part(const Matrix& values) { return values.isFinite().select(values, 0); }

/// What each element would be if only its row and its column counted, from the means of the `live`
/// ones. A row or a column of few elements says little, and is drawn toward the mean of all.
Matrix by_row_and_column(const Matrix& values, const Matrix& live) {
  constexpr double doubt = 8;
  const double overall = values.sum() / std::max(live.sum(), 1.0);
  const Matrix off = (values - overall) * live;
  const Column rows = off.rowwise().sum() / (live.rowwise().sum() + doubt);
  const Matrix rest = (off.colwise() - rows) * live;
  const Matrix columns = rest.colwise().sum() / (live.colwise().sum() + doubt);
  return (columns.replicate(values.rows(), 1).colwise() + rows) + overall;
}

/// A few shakes can leave an element almost still by chance, and one at a kink or in a flat tail
/// can move in a kernel though no shake moved it. Its row and column then speak for it.
Matrix scale_from(const Matrix& moves, const Matrix& reference) {
  const Matrix size = finite_part(reference).abs();
  const Matrix both = moves + size;
  const Matrix live = (both > 0).cast<double>();
  const Matrix typical = by_row_and_column((both > 0).select(both.log(), 0), live).exp();
  const Column largest = moves.square().rowwise().mean().sqrt();
  const Matrix lifted =
      (margins::unlucky_shakes * moves).min(largest.replicate(1, moves.cols())).max(moves);
  return (lifted + size).max(margins::share_of_typical * typical);
}

Index longest_axis(const Tensors& inputs) {
  Index longest = 1;
  for (const auto& [name, tensor] : inputs) {
    for (const Index size : tensor.shape) longest = std::max(longest, size);
  }
  return longest;
}

Expectation expect_output(const TensorSpec& output, const Path& path, double terms_in_a_sum,
                          const Tensor& reference, const Matrix& scale, DType precision,
                          const Tensor& working) {
  const auto exact = in_rows(reference);
  Matrix own(exact.rows(), exact.cols());
  read_values(working, own.data());
  // Its final rounding is taken out, as it is for the kernel.
  if (size_of(working.dtype) < 4) own += exact - rounded({working.dtype}, exact);
  const Emulation emulation{"the reference in " + std::string(name_of(precision)), std::move(own)};

  // A tensor core cuts its running sum toward zero, so that the error grows with every term.
  const double sums =
      std::max({1.0, std::sqrt(terms_in_a_sum) * margins::per_root_term,
                path.operand == DType::fp32 ? 0 : terms_in_a_sum * margins::per_cut_term});
  std::vector<Term> terms = {{"fp32 arithmetic", Term::Width::fp32,
                              [&](const Rows& rows) -> Matrix { return rows.of(scale); },
                              margins::wide_floor* sums}};
  if (precision == DType::fp32) terms[0].emulations = {emulation};
  if (path.admits(Shortcut::intermediates)) {
    const Format& inner = inner_format(path);
    terms.push_back(
        {"narrow intermediates", Term::Width::narrow,
         [&](const Rows& rows) { return at_least(2 * inner.smallest_normal(), rows.of(scale)); },
         rounding_floor(inner.epsilon())});
    if (precision != DType::fp32) terms[1].emulations = {emulation};
    if (path.admits(Shortcut::eager_steps) || path.admits(Shortcut::truncated_operands)) {
      terms[1].emulations.push_back({"a factor that a row shares, rounded",
                                     exact * (1 + rounding_floor(inner.epsilon(), 2))});
    }
  }
  Sample all(exact.rows(), exact.cols());
  std::iota(all.data(), all.data() + all.size(), 0);
  return expect(output, reference, exact.cols(), all, terms);
}

}  // namespace

Tensors widened(const Tensors& inputs) {
  Tensors wide;
  for (const auto& [name, tensor] : inputs) {
    const Tensor copy =
        is_integer(tensor.dtype) ? copy_of(tensor) : Tensor::empty(DType::fp64, tensor.shape);
    if (!is_integer(tensor.dtype)) read_values(tensor, copy.as<double>());
    wide.assign(name, copy);
  }
  return wide;
}

Expectations measure_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                  const Tensors& inputs, const ExactFunction& exact,
                                  const Tensors& reference, const WorkingRun& working) {
  const double step = inner_format(path).epsilon();
  std::vector<Matrix> squares;
  squares.reserve(outputs.size());
  for (const TensorSpec& output : outputs) {
    const auto rows = in_rows(reference[output.name]);
    squares.emplace_back(Matrix::Zero(rows.rows(), rows.cols()));
  }
  for (Index shake = 0; shake < margins::shakes; ++shake) {
    Tensors moved = widened(inputs);
    for (const auto& [name, tensor] : Tensors(moved)) {
      if (may_be_shaken(tensor))
        moved.assign(name, shaken(tensor, Random(name).stream(std::to_string(shake)), step));
    }
    const Tensors results = exact(moved);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = outputs[i].name;
      if (results[name].shape != reference[name].shape) continue;
      squares[i] += finite_part((in_rows(results[name]) - in_rows(reference[name])).square());
    }
  }

  Expectations expectations;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& values = reference[outputs[i].name];
    const Matrix scale = scale_from((squares[i] / margins::shakes).sqrt() / step, in_rows(values));
    expectations.push_back(expect_output(outputs[i], path,
                                         static_cast<double>(longest_axis(inputs)), values, scale,
                                         working.precision, working.results[outputs[i].name]));
  }
  return expectations;
}

}  // namespace opdiff
