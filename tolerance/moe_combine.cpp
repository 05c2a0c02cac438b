#include <opdiff/tolerance/moe.h>

#include <opdiff/reference/moe.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>

#include <cmath>

namespace opdiff {

Expectations moe_combine_expectations(const Case& c, const Tensors& inputs) {
  const auto combine = read<MoeCombine>(c);
  const Tensor reference = moe_combine_reference(c, inputs)["y"];
  const Format& format = format_of(c.path.storage);
  const auto slots = [&](const Rows& rows) {
    return combined_slots(combine, inputs, rows.first, rows.count);
  };
  // `sums` is how many roundings the running sum counts for.
  const auto scale = [&](double sums, double least) -> Scale {
    return [=, &reference, n = combine.n](const Rows& rows) -> Matrix {
      Matrix squares = Matrix::Zero(rows.count, n);
      for (const auto& [x, weights] : slots(rows))
        squares += at_least(least, (x.colwise() * weights).abs()).square();
      return (squares * (1 + sums) + sums * rows.of(as_matrix(reference)).square()).sqrt();
    };
  };
  const auto in = [&](DType of_products, DType of_sums) {
    return [=, &combine](const Rows& rows) -> Matrix {
      Matrix sum = Matrix::Zero(rows.count, combine.n);
      for (const auto& [x, weights] : slots(rows)) {
        sum = rounded(
            {of_sums},
            sum + rounded({of_products},
                          x.colwise() * rounded_column(of_products, weights / combine.scale)));
      }
      return sum * combine.scale;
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
  return {expect_rows(combine.signature(c.path).outputs[0], reference, terms)};
}

}  // namespace opdiff
