#include <opdiff/tolerance/gemm_sizes.h>

#include <opdiff/tolerance/sums.h>

#include <atomic>
#include <cmath>

namespace opdiff {
namespace {

/// A tensor core aligns its terms as if a subnormal operand were the smallest normal one.
void square_both(const Gemm& gemm, const Path& path, OperandSlice& a, OperandSlice& b) {
  for (const auto& [slice, dtype] : {std::pair(&a, gemm.a_dtype), {&b, gemm.b_dtype}}) {
    const double least = format_of(dtype.value_or(path.operand)).smallest_normal();
    set(slice->values, floored(least, slice->values.abs()).square());
    if (slice->scales.size() > 0) set(slice->scales, slice->scales.square());
  }
}

/// Whether fp32's range has spoilt none of them.
bool are_in_range(const MatrixView& sums, const MatrixView& squares) {
  const auto spoilt = [](double sum, double square) {
    const double size = std::abs(sum) + square;
    const double of_small = square >= 0x1p-70 ? 0 : size;
    return size < 0x1p127 ? of_small : 1;
  };
  return row_sums(sums.binaryExpr(squares, spoilt)).sum() == 0;
}

/// A screen may be tighter than need be. Where fp32 sums are the only source of error, sound
/// kernels have room to spare, so it takes the squares of one slice in this many.
Index slices_per_square(const Path& path) {
  const bool is_all_wide = operand_roundings(path).empty() && narrow_sums(path).sums.empty() &&
                           !path.admits(Shortcut::eager_steps);
  return is_all_wide ? 4 : 1;
}

}  // namespace

std::optional<GemmSizes> measure_sizes(const Gemm& gemm, const Path& path,
                                       const GemmProducts& products, const Shape& shape,
                                       DType precision) {
  const Tensor reference = products.blank_result(shape);
  const Tensor of_squares = products.blank_result(shape);
  const Tensor sums = products.has_addends() ? products.blank_result(shape) : reference;
  const Tensor addends = products.has_addends() ? products.blank_result(shape) : Tensor();
  std::atomic<bool> is_spoilt = false;
  const Index every = precision == DType::fp64 ? 1 : slices_per_square(gemm.arithmetic(path));
  products.for_each_block([&](const GemmBlock& block) {
    if (is_spoilt) return;
    auto results = block.in(reference);
    auto squares = block.in(of_squares);
    results.setZero();
    squares.setZero();
    Index slice = 0;
    products.for_each_slice(block, [&](OperandSlice& a, OperandSlice& b) {
      add_product(a, b, precision, results);
      if (slice++ % every != 0) return;
      square_both(gemm, path, a, b);
      add_product(a, b, precision, squares);
    });
    const GemmEpilogue epilogue = products.epilogue(block);
    if (precision != DType::fp64 &&
        !(std::abs(epilogue.factor) <= 0x1p24 && are_in_range(results, squares)))
      is_spoilt = true;
    set(squares, epilogue.factor * roots(squares));
    if (products.has_addends()) {
      set(block.in(sums), epilogue.factor * results);
      set(block.in(addends), epilogue.previous.abs().rowwise() + epilogue.bias.row(0).abs());
    }
    finish_block(epilogue, results);
  });
  if (is_spoilt) return {};
  return GemmSizes{reference, {of_squares, sums, addends}};
}

Matrix roots_of_squares(const Gemm& gemm, const Path& path, const GemmTerms& terms) {
  OperandSlice a{terms.a};
  OperandSlice b{terms.b};
  square_both(gemm, path, a, b);
  // A square takes its scale twice.
  return terms.factor * multiply(terms.scaled_as_a(terms.scaled_as_a(a.values)),
                                 terms.scaled_as_b(terms.scaled_as_b(b.values)))
                            .sqrt();
}

Scale scale_of(const GemmSizes& sizes, const std::vector<GemmPart>& parts, double least) {
  std::vector<Tensor> present;
  for (const GemmPart part : parts) {
    if (sizes.part(part).data != nullptr) present.push_back(sizes.part(part));
  }
  return [=](const Rows& rows) {
    Matrix scale = evaluated(rows.of(as_matrix(present[0])).abs());
    for (std::size_t i = 1; i < present.size(); ++i)
      set(scale, scale + rows.of(as_matrix(present[i])).abs());
    if (least > 0) set(scale, floored(least, scale));
    return scale;
  };
}

}  // namespace opdiff
