#include <opdiff/tolerance/moe.h>

#include <opdiff/reference/moe.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>

#include <cmath>

namespace opdiff {
namespace {

struct CombinedRows {
  std::vector<CombinedSlot> slots;
  Matrix sum;
};

}  // namespace

Expectations moe_combine_expectations(const Case& c, const Tensors& inputs) {
  const auto combine = read<MoeCombine>(c);
  const Format& format = format_of(c.path.storage);
  const Remembered<CombinedRows> steps([=](const Rows& rows) {
    std::vector<CombinedSlot> slots = combined_slots(combine, inputs, rows.first, rows.count);
    Matrix sum = sum_of(slots);
    return CombinedRows{std::move(slots), std::move(sum)};
  });
  // `sums` is how many roundings the running sum counts for.
  const auto scale = [&](double sums, double least) -> Scale {
    return [=](const Rows& rows) {
      const CombinedRows& exact = steps(rows);
      Matrix squares = Matrix::Zero(rows.count, exact.sum.cols());
      for (const auto& [x, weights] : exact.slots)
        set(squares, squares + floored(least, (x.colwise() * weights).abs()).square());
      set(squares, roots(squares * (1 + sums) + sums * exact.sum.square()));
      return squares;
    };
  };
  const auto in = [&](DType of_products, DType of_sums) {
    return [=](const Rows& rows) {
      Matrix sum = Matrix::Zero(rows.count, combine.n);
      for (const auto& [x, weights] : steps(rows).slots) {
        const Column factors = rounded_column(of_products, weights / combine.scale);
        set(sum, sum + rounded({of_products}, evaluated(x.colwise() * factors)));
        sum = rounded({of_sums}, std::move(sum));
      }
      set(sum, sum * combine.scale);
      return sum;
    };
  };
  const auto count = static_cast<double>(combine.top_k);
  const double least = format.smallest_normal() * std::max(1.0, std::abs(combine.scale));
  std::vector<RowTerm> terms = {
      wide_term(scale(count, 0), {{"serial fp32 sum", in(DType::fp32, DType::fp32)}})};
  if (c.path.rounds(Shortcut::intermediates)) {
    // A rounded weight moves all of a row; the sum may be rounded before it is scaled.
    terms.push_back({"rounded weights and products",
                     Term::Width::narrow,
                     scale(combine.scale == 1 ? 0 : 0.25, least),
                     rounding_floor(format.epsilon(), margins::shared_roundings),
                     {{"summed in fp32", in(format.dtype, DType::fp32)}},
                     true});
  }
  if (c.path.rounds(Shortcut::eager_steps)) {
    terms.push_back({"16-bit sums",
                     Term::Width::narrow,
                     scale(count, least),
                     rounding_floor(format.epsilon()),
                     {{"summed in 16 bits", in(format.dtype, format.dtype)}}});
  }
  return {expect_rows_lazily(
      combine.signature(c.path).outputs[0], [=](const Rows& rows) { return steps(rows).sum; },
      std::move(terms))};
}

}  // namespace opdiff
