#include <opdiff/tolerance/gemm_sizes.h>

#include <opdiff/core/threads.h>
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

/// How the two products are taken.
struct Effort {
  DType of_sums = DType::fp64;
  DType of_squares = DType::fp64;
  Index slices_per_square = 1;
};

/// `is_spoilt` is set, and the work is cut short, if fp32 has too little range.
GemmSizes sizes_with(const Effort& effort, const Gemm& gemm, const Path& path,
                     const GemmProducts& products, const Shape& shape,
                     std::atomic<bool>& is_spoilt) {
  const Tensor reference = products.blank_result(shape);
  const Tensor of_squares = products.blank_result(shape);
  const Tensor sums = products.has_addends() ? products.blank_result(shape) : reference;
  const Tensor addends = products.has_addends() ? products.blank_result(shape) : Tensor();
  products.for_each_block([&](const GemmBlock& block) {
    if (is_spoilt) return;
    auto results = block.in(reference);
    auto squares = block.in(of_squares);
    results.setZero();
    squares.setZero();
    Index slice = 0;
    products.for_each_slice(block, [&](OperandSlice& a, OperandSlice& b) {
      add_product(a, b, effort.of_sums, results);
      if (slice++ % effort.slices_per_square != 0) return;
      square_both(gemm, path, a, b);
      add_product(a, b, effort.of_squares, squares);
    });
    const GemmEpilogue epilogue = products.epilogue(block);
    // A larger factor could lift a sum that has underflowed to 0 above the least allowance.
    if (effort.of_squares != DType::fp64 &&
        (std::abs(epilogue.factor) > 0x1p10 || std::isnan(epilogue.factor) ||
         !are_in_range(results, squares)))
      is_spoilt = true;
    set(squares, epilogue.factor * roots(squares));
    if (products.has_addends()) {
      set(block.in(sums), epilogue.factor * results);
      set(block.in(addends), epilogue.previous.abs().rowwise() + epilogue.bias.row(0).abs());
    }
    finish_block(epilogue, results);
  });
  return {reference, {of_squares, sums, addends}};
}

}  // namespace

GemmSizes measure_sizes(const Gemm& gemm, const Path& path, const GemmProducts& products,
                        const Shape& shape) {
  std::atomic<bool> never = false;
  return sizes_with({}, gemm, path, products, shape, never);
}

std::optional<GemmSizes> estimate_sizes(const Gemm& gemm, const Path& path,
                                        const GemmProducts& products, const TensorSpec& output) {
  const Effort effort = {size_of(output.dtype) <= 2 ? DType::fp32 : DType::fp64, DType::fp32,
                         slices_per_square(gemm.arithmetic(path))};
  std::atomic<bool> is_spoilt = false;
  GemmSizes sizes = sizes_with(effort, gemm, path, products, output.shape, is_spoilt);
  if (is_spoilt) return {};
  return sizes;
}

void measure_rows(const Gemm& gemm, const Path& path, const GemmProducts& products,
                  const Gemm::Piece& piece, const std::vector<Index>& rows,
                  const GemmSizes& sizes) {
  parallel_ranges(gemm.n, 64, [&](Index first, Index count) {
    GemmTerms terms = products.terms(
        piece, std::bind_front(take, rows),
        [&](const Tensor& tensor, std::size_t axis) { return tensor.slice(axis, first, count); });
    const auto put = [&](const Matrix& values, const Tensor& all) {
      auto own = GemmBlock{piece, first, count}.in(all);
      for (Index i = 0; i < values.rows(); ++i) own.row(rows[i]) = values.row(i);
    };
    put(terms.factor * terms.sum, sizes.part(GemmPart::of_sum));
    put(terms.result(), sizes.reference);
    OperandSlice a{std::move(terms.a)};
    OperandSlice b{std::move(terms.b)};
    if (gemm.has_scale_matrices()) {
      a.scales = terms.scaled_as_a(Matrix::Ones(a.values.rows(), gemm.k));
      b.scales = terms.scaled_as_b(Matrix::Ones(gemm.k, count));
    }
    square_both(gemm, path, a, b);
    Matrix squares = Matrix::Zero(a.values.rows(), count);
    add_product(a, b, DType::fp64, squares);
    put(terms.factor * squares.sqrt(), sizes.part(GemmPart::of_products));
  });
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
