#include <opdiff/tolerance/measured.h>

#include <opdiff/core/threads.h>
#include <opdiff/core/values.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/rows.h>
#include <opdiff/tolerance/terms.h>

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace opdiff {
namespace {

/// To base 2 and within 0.09.
double rough_logarithm(double x) {
  return (static_cast<double>(std::bit_cast<std::int64_t>(std::abs(x))) * 0x1p-52) - 1023;
}

/// `terms` where the values are finite and not 0, and 0 elsewhere.
template <class Values, class Terms>
auto where_sized(const Values& values, const Terms& terms) {
  return finite(values).binaryExpr(terms, [](double x, double term) { return x != 0 ? term : 0; });
}

/// An element's scale is how far it moves, plus its own size. A few shakes can leave it almost
/// still by chance, and one at a kink or in a flat tail can move in a kernel though no shake moved
/// it. Its row and column then speak for it.
class Scales {
 public:
  /// `moves` may be empty, for none.
  Scales(const Tensor& reference, Matrix moves)
      : tensor_(reference), reference_(in_rows(reference)), moves_(std::move(moves)) {
    // Geometric means. A row or a column of few elements says little, and is drawn toward that of
    // all.
    constexpr double doubt = 8;
    const Index height = reference_.rows();
    const Index width = reference_.cols();
    const Index piece = std::max<Index>(64, ceil_div(1 << 16, width));
    const auto logarithms = reference_.unaryExpr([](double x) { return rough_logarithm(x); });
    Column sums(height);
    Column counts(height);
    parallel_ranges(height, piece, [&](Index first, Index count) {
      const Rows some = {first, count};
      sums.segment(first, count) = row_sums(where_sized(some.of(reference_), some.of(logarithms)));
      counts.segment(first, count) =
          row_sums(where_sized(some.of(reference_), Matrix::Ones(count, width)));
    });
    const double overall = sums.sum() / std::max(counts.sum(), 1.0);
    const Column rows = (sums + doubt * overall) / (counts + doubt);
    Matrix piece_sums = Matrix::Zero(ceil_div(height, piece), width);
    Matrix piece_counts = piece_sums;
    parallel_ranges(height, piece, [&](Index first, Index count) {
      auto sum = piece_sums.middleRows(first / piece, 1);
      auto live = piece_counts.middleRows(first / piece, 1);
      for (Index i = first; i < first + count; ++i) {
        const Rows row = {i, 1};
        set(sum, sum + where_sized(row.of(reference_), row.of(logarithms) - rows[i]));
        set(live, live + where_sized(row.of(reference_), Matrix::Ones(1, width)));
      }
    });
    const Column column_sums = piece_sums.colwise().sum().transpose();
    const Column column_counts = piece_counts.colwise().sum().transpose();
    by_row_ = margins::share_of_typical * (rows * std::numbers::ln2).exp();
    by_column_ = (column_sums / (column_counts + doubt) * std::numbers::ln2).exp();
  }

  [[nodiscard]] Matrix whole(const Rows& rows) const {
    return with_moves_up_to(std::numeric_limits<double>::infinity(), rows);
  }

  /// No kernel rounds its inputs again, so an ill-conditioned function, such as the sine of a large
  /// angle, is not taken to amplify a narrow rounding. Unless the reference shows that it does.
  [[nodiscard]] Matrix narrow(const Rows& rows) const {
    return reference_.size() < margins::least_count
               ? whole(rows)
               : with_moves_up_to(margins::most_amplified, rows);
  }

 private:
  /// `most` is in units of the results' own size.
  [[nodiscard]] Matrix with_moves_up_to(double most, const Rows& rows) const {
    Matrix scale = evaluated(finite(rows.of(reference_)).abs());
    for (Index i = 0; i < rows.count && moves_.size() > 0; ++i) {
      const auto moves = moves_.row(rows.first + i);
      const double row_size =
          scale.cols() < margins::least_count ? size_ : std::sqrt(scale.row(i).square().mean());
      // One that stood still may lie behind a clamp, and move there as the others do.
      const double usual = std::sqrt(moves.square().sum() /
                                     static_cast<double>(std::max<Index>((moves > 0).count(), 1)));
      const Matrix lifted =
          (moves > 0).select((margins::unlucky_shakes * moves).min(usual).max(moves), usual);
      scale.row(i) += lifted.min(most * scale.row(i).max(std::max(row_size, 0x1p-500)));
    }
    set(scale,
        scale.max((Matrix::Ones(rows.count, scale.cols()).colwise() * rows.of(by_row_)).rowwise() *
                  by_column_.transpose()));
    return scale;
  }

  Tensor tensor_;
  Eigen::Map<Matrix> reference_;
  Matrix moves_;
  double size_ = moves_.size() > 0 ? std::sqrt(finite_part(reference_).square().mean())
                                   : 0;  ///< rms
  Column by_row_;
  Column by_column_;
};

/// The fp32 term, and the narrow one if the path has it, at their floors.
std::vector<Term> list_terms(const Path& path, const Tensors& inputs,
                             const std::shared_ptr<const Scales>& scales) {
  double longest = 1;
  for (const auto& [name, tensor] : inputs) {
    for (const Index size : tensor.shape) longest = std::max(longest, static_cast<double>(size));
  }
  longest = std::min(longest, margins::longest_assumed_sum);
  const double sums = std::max({1.0, std::sqrt(longest) * margins::per_root_term,
                                path.operand == DType::fp32 ? 0 : longest * margins::per_cut_term});
  std::vector<Term> terms = {{"fp32 arithmetic", Term::Width::fp32,
                              std::bind_front(&Scales::whole, scales), margins::wide_floor * sums}};
  if (path.admits(Shortcut::intermediates)) {
    const Format& inner = inner_format(path);
    terms.push_back({"narrow intermediates", Term::Width::narrow,
                     [scales, least = 2 * inner.smallest_normal()](const Rows& rows) {
                       return at_least(least, scales->narrow(rows));
                     },
                     rounding_floor(inner.epsilon())});
  }
  return terms;
}

Sample first_rows(Index count, Index length) {
  Sample sample(count, length);
  std::iota(sample.data(), sample.data() + sample.size(), 0);
  return sample;
}

}  // namespace

Expectations least_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                const Tensors& inputs, const Tensors& reference) {
  Expectations expectations;
  for (const TensorSpec& output : outputs) {
    const auto scales = std::make_shared<const Scales>(reference[output.name], Matrix());
    const Index length = row_length_of(output.shape);
    expectations.push_back(expect_lazily(output, rows_in(reference[output.name], length), length,
                                         first_rows(1, length), list_terms(path, inputs, scales)));
  }
  return expectations;
}

Expectations measure_expectations(const std::vector<TensorSpec>& outputs, const Path& path,
                                  const Tensors& inputs, const ExactFunction& exact,
                                  const Tensors& reference, const WorkingRun& working) {
  const double epsilon = inner_format(path).epsilon();
  const Tensors moves = measure_moves(inputs, exact, reference);
  Expectations expectations;
  for (const TensorSpec& output : outputs) {
    const Tensor& values = reference[output.name];
    const Tensor& rough = working.results[output.name];
    const auto right = in_rows(values);
    Matrix own(right.rows(), right.cols());
    read_values(rough, own.data());
    // Its final rounding is taken out, as it is for the kernel.
    if (size_of(rough.dtype) < 4) own += right - rounded({rough.dtype}, right);

    const auto scales = std::make_shared<const Scales>(values, in_rows(moves[output.name]));
    std::vector<Term> terms = list_terms(path, inputs, scales);
    const std::size_t source = working.precision == DType::fp32 ? 0 : 1;
    if (source < terms.size())
      terms[source].emulations.push_back(
          {"the reference in " + std::string(name_of(working.precision)), std::move(own)});
    if (terms.size() > 1) {
      // Values that are rounded after a factor near 1, as a norm's are, all move back the same way.
      Column errors = Column::Constant(right.rows(), rounding_floor(epsilon, 2));
      const bool is_biased =
          path.admits(Shortcut::eager_steps) || path.admits(Shortcut::truncated_operands);
      for (Index row = 0; row < errors.size() && !is_biased; ++row)
        errors[row] = rounding_floor(epsilon) * (row % 2 == 0 ? 1 : -1);
      terms[1].emulations.push_back(
          {"a rounding that a row shares", right.colwise() * (1 + errors)});
    }
    expectations.push_back(expect(output, values, right.cols(),
                                  first_rows(right.rows(), right.cols()), std::move(terms)));
  }
  return expectations;
}

std::string doubt_about(const Expectations& least, const Expectations& measured,
                        const Tensors& working) {
  for (std::size_t i = 0; i < measured.size(); ++i) {
    const double spread = measured[i].spreads.back().value;
    // Rounding, however much it is amplified, leaves no gain to speak of. Another function does.
    const auto has_gain = [&] {
      const Matrix right = finite_part(in_rows(measured[i].whole().reference));
      const Matrix error =
          finite_part(in_rows(converted(working[measured[i].name], DType::fp64)) - right);
      return std::abs((error * right).sum()) > spread / margins::peak_to_rms * right.square().sum();
    };
    if (spread > margins::most_own_share ||
        (spread > margins::most_own_error * least[i].spreads.back().value && has_gain())) {
      return fmt::format(
          "at working precision, the reference's own {} errs by {:.2g}% of its scale",
          measured[i].name, 100 * spread);
    }
  }
  return "";
}

}  // namespace opdiff
