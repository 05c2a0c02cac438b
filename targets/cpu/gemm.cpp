#include <opdiff/targets/cpu/kernels.h>

#include <opdiff/core/threads.h>

#include <algorithm>
#include <array>

namespace opdiff::cpu {
namespace {

/// A matrix as operands of the product. FP4 is two to a byte along `axis`.
Floats operands(const Machine& machine, const Tensor& matrix, std::size_t axis) {
  if (size_of(matrix.dtype) > 1) return rounded(machine.operand, load(matrix));
  Floats stored = load(matrix);
  if (matrix.dtype != DType::uint8) return stored;
  constexpr std::array<float, 8> sizes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const Index apart = axis == 0 ? matrix.shape[1] : 1;
  Floats values(2 * stored.size());
  for (Index i = 0; i < std::ssize(stored); ++i) {
    for (const Index half : {0, 1}) {
      const int code = static_cast<int>(stored[i]) >> (4 * half);
      values[(2 * i) - (i % apart) + (half * apart)] =
          (code & 8) != 0 ? -sizes[code & 7] : sizes[code & 7];
    }
  }
  return values;
}

/// Each block of k is summed by itself, then scaled.
void add_scaled(const Call<Gemm>& call, Index rows, const float* a, const Floats& b,
                const float* a_scales, const Floats& b_scales, float* c) {
  const auto [n, k] = std::pair(call.op.n, call.op.k);
  const Index blocks = call.inputs["a_scale"].shape.back();
  const Index across = call.inputs["b_scale"].shape.back();
  const Index depth =
      std::array<Index, 6>{k, k, k, 128, 32, 16}[static_cast<std::size_t>(call.op.scaling)];
  const Index width = call.op.scaling == Scaling::block ? 128 : 1;
  for (Index block = 0; block < blocks; ++block) {
    const Index length = std::min(depth, k - (block * depth));
    Floats tile(rows * length);
    for (Index i = 0; i < rows; ++i)
      std::copy_n(a + (i * k) + (block * depth), length, &tile[i * length]);
    Floats part(rows * n);
    call.machine.multiply_add(rows, n, length, tile.data(), &b[block * depth * n], part.data());
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < n; ++j)
        c[(i * n) + j] += part[(i * n) + j] * (a_scales[(i * blocks) + block] *
                                               b_scales[(block * across) + (j / width)]);
    }
  }
}

/// `own` picks the rows of a, c and a_scale, and `of_b` the matrix of b.
void multiply(const Call<Gemm>& call, const std::function<Tensor(const Tensor&)>& own, Index of_b) {
  const Gemm& gemm = call.op;
  const Tensor result = own(call.outputs["c"]);
  const Floats a = operands(call.machine, own(call.inputs["a"]), 1);
  const Floats b = operands(call.machine, call.inputs["b"].with_rank(3)[of_b], 0);
  const bool by_blocks = gemm.has_scale_matrices();
  const Floats a_scales = by_blocks ? load(own(call.inputs["a_scale"])) : Floats();
  const Floats b_scales = by_blocks ? load(call.inputs["b_scale"].with_rank(3)[of_b]) : Floats();
  Floats c(result.size());
  parallel_ranges(result.shape[0], 64, [&](Index first, Index rows) {
    if (by_blocks) {
      add_scaled(call, rows, &a[first * gemm.k], b,
                 &a_scales[first * call.inputs["a_scale"].shape.back()], b_scales,
                 &c[first * gemm.n]);
    } else {
      call.machine.multiply_add(rows, gemm.n, gemm.k, &a[first * gemm.k], b.data(),
                                &c[first * gemm.n]);
    }
  });

  auto factor = static_cast<float>(gemm.alpha);
  if (gemm.scaling == Scaling::tensor)
    factor *= load(call.inputs["a_scale"])[0] * load(call.inputs["b_scale"])[0];
  for (float& value : c) value *= factor;
  if (gemm.beta != 0) {
    const Floats previous = load(own(call.inputs["c"]));
    for (std::size_t i = 0; i < c.size(); ++i) c[i] += static_cast<float>(gemm.beta) * previous[i];
  }
  if (gemm.bias) {
    const Floats bias = load(call.inputs["bias"]);
    for (Index start = 0; start < std::ssize(c); start += gemm.n) {
      for (Index j = 0; j < gemm.n; ++j) c[start + j] += bias[j];
    }
  }
  store(c, result);
}

}  // namespace

void compute(const Call<Gemm>& call) {
  const Gemm& gemm = call.op;
  const bool is_packed = gemm.groups && gemm.grouping == Gemm::Grouping::contiguous;
  const Floats sizes = gemm.groups ? load(call.inputs["group_sizes"]) : Floats(gemm.batches());
  for (Index i = 0, first = 0; i < std::ssize(sizes); ++i) {
    const Index rows = gemm.groups ? static_cast<Index>(sizes[i]) : gemm.m;
    if (rows > 0)
      multiply(
          call,
          [&](const Tensor& all) {
            return is_packed ? all.slice(0, first, rows) : all.with_rank(3)[i].slice(0, 0, rows);
          },
          i);
    first += rows + (-rows % gemm.group_alignment + gemm.group_alignment) % gemm.group_alignment;
  }
}

}  // namespace opdiff::cpu
