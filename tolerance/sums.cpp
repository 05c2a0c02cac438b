#include <opdiff/tolerance/sums.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace opdiff {
namespace {

/// The sums run across a row of the result at once, so a tall result is computed transposed.
template <class Multiply>
auto along_the_longer_side(Multiply function) {
  return [=](const MatrixView& a, const MatrixView& b) -> Matrix {
    if (b.cols() >= std::min<Index>(a.rows(), 8)) return function(a, b);
    return function(Matrix(b.transpose()), Matrix(a.transpose())).transpose();
  };
}

Summation chained_sum(Gpu gpu, const TensorCoreChain& chain) {
  return {fmt::format("{} tensor core", name_of(gpu)),
          along_the_longer_side([=](const MatrixView& a, const MatrixView& b) {
            return chain.multiply_add(a, b, Matrix::Zero(a.rows(), b.cols()));
          })};
}

Matrix serial_fp32(const MatrixView& a, const MatrixView& b) {
  using Floats = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Floats sum = Floats::Zero(a.rows(), b.cols());
  Floats b_row(1, b.cols());
  for (Index t = 0; t < a.cols(); ++t) {
    b_row = b.row(t).cast<float>();
    for (Index i = 0; i < a.rows(); ++i) sum.row(i) += static_cast<float>(a(i, t)) * b_row;
  }
  return sum.cast<double>();
}

}  // namespace

Summation exact_sum() { return {"exact sum", multiply}; }

Summation serial_sum(DType dtype) {
  const std::string name = fmt::format("serial {} sum", name_of(dtype));
  if (dtype == DType::fp32) return {name, along_the_longer_side(serial_fp32)};
  return {name, along_the_longer_side([=](const MatrixView& a, const MatrixView& b) {
            Matrix sum = Matrix::Zero(a.rows(), b.cols());
            for (Index t = 0; t < a.cols(); ++t) {
              for (Index i = 0; i < a.rows(); ++i) sum.row(i) += a(i, t) * b.row(t);
              round_values({dtype}, sum.data(), sum.size());
            }
            return sum;
          })};
}

Matrix TensorCoreChain::multiply_add(const MatrixView& a, const MatrixView& b, Matrix c) const {
  const auto add_terms = [&](Index start, Index count, Matrix& sums) {
    opdiff::multiply_add(core, a.rows(), b.cols(), count, {a.data() + start, a.outerStride()},
                         {b.row(start).data(), b.outerStride()}, {sums.data(), sums.cols()});
  };
  if (interval == 0) {
    add_terms(0, a.cols(), c);
    return c;
  }
  for (Index start = 0; start < a.cols(); start += interval) {
    Matrix part = Matrix::Zero(c.rows(), c.cols());
    add_terms(start, std::min(interval, a.cols() - start), part);
    c = (c + part).cast<float>().cast<double>();
  }
  return c;
}

std::optional<TensorCoreChain> tensor_core_chain(Gpu gpu, const Path& path) {
  std::optional<TensorCore> core = tensor_core(gpu, path.operand);
  if (!core) return {};
  const bool narrow = path.admits(Shortcut::narrow_accumulator);
  if (narrow && path.operand == DType::fp16) core->accumulator = DType::fp16;
  const bool promoted = core->result_bits < format_of(DType::fp32).mantissa_bits && !narrow;
  return TensorCoreChain{*core, promoted ? promotion_interval : 0};
}

Summation three_tf32_sum() {
  const auto function = [](const MatrixView& a, const MatrixView& b) {
    constexpr Index step = 8;  // terms in one instruction
    const TensorCoreChain chain{mma_sync_core(Gpu::a100, DType::tf32)};
    const auto split = [](const MatrixView& x) {
      const Matrix big = rounded({DType::tf32, Rounding::toward_zero}, x);
      return std::pair(big, rounded({DType::tf32, Rounding::ties_away}, x - big));
    };
    const auto [a_big, a_small] = split(a);
    const auto [b_big, b_small] = split(b);
    Matrix left(a.rows(), 3 * a.cols());
    Matrix right(3 * b.rows(), b.cols());
    for (Index t = 0; t < a.cols(); t += step) {
      const Index n = std::min(step, a.cols() - t);
      left.middleCols(3 * t, 3 * n) << a_small.middleCols(t, n), a_big.middleCols(t, n),
          a_big.middleCols(t, n);
      right.middleRows(3 * t, 3 * n) << b_big.middleRows(t, n), b_small.middleRows(t, n),
          b_big.middleRows(t, n);
    }
    return chain.multiply_add(left, right, Matrix::Zero(a.rows(), b.cols()));
  };
  return {"three tf32 products", along_the_longer_side(function)};
}

// Ada shares the A100's arithmetic on these formats, and the B200 the H100's.
std::vector<Summation> wide_sums(const Path& path) {
  std::vector<Summation> sums = {serial_sum(DType::fp32)};
  for (const Gpu gpu : {Gpu::v100, Gpu::a100, path.is_fp8() ? Gpu::b200 : Gpu::h100}) {
    if (const auto core = tensor_core(gpu, path.operand)) sums.push_back(chained_sum(gpu, {*core}));
  }
  return sums;
}

NarrowSums narrow_sums(const Path& path) {
  NarrowSums narrow;
  if (path.is_fp8()) {
    const TensorCore hopper = tensor_core(Gpu::h100, path.operand).value_or(TensorCore{});
    narrow = {{}, std::ldexp(1.0, -hopper.result_bits), 0, static_cast<double>(hopper.block)};
  } else if (path.admits(Shortcut::narrow_accumulator)) {
    const Format& format = format_of(path.operand);
    narrow = {{serial_sum(path.operand)}, format.epsilon(), format.smallest_normal()};
  } else {
    return narrow;
  }
  for (const Gpu gpu : {Gpu::ada, Gpu::h100}) {
    if (const auto chain = tensor_core_chain(gpu, path))
      narrow.sums.push_back(chained_sum(gpu, *chain));
  }
  return narrow;
}

std::vector<Conversion> operand_roundings(const Path& path) {
  if (path.operand == path.storage) return {};
  std::vector<Conversion> roundings = {{path.operand}, {path.operand, Rounding::ties_away}};
  if (path.admits(Shortcut::truncated_operands)) {
    roundings.push_back({path.operand, Rounding::toward_zero});
  }
  return roundings;
}

std::string name_of(const Conversion& conversion) {
  constexpr std::array modes = {"to nearest", "toward zero", "with ties away"};
  return fmt::format("{} {}", name_of(conversion.dtype),
                     modes.at(static_cast<std::size_t>(conversion.rounding)));
}

}  // namespace opdiff
