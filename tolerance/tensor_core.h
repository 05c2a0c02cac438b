// NVIDIA's tensor-core dot product, bit for bit. The model and the measurements behind it are from
// Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores", arXiv:2512.07004.
#pragma once

#include <opdiff/core/tensor.h>

#include <optional>
#include <string_view>

namespace opdiff {

enum class Gpu : std::uint8_t { v100, a100, ada, h100, b200 };

std::string_view name_of(Gpu gpu);

/// Products are taken a block at a time. They and the running sum are cut to a common unit, below
/// the largest of them, then added exactly.
struct TensorCore {
  DType operand;
  int block;
  int aligned_bits;  ///< fraction bits that the largest term keeps
  int result_bits;   ///< fraction bits that a block's sum keeps, cut toward zero
  /// fp32, or fp16, to which each block's sum is rounded to nearest instead.
  DType accumulator = DType::fp32;
  /// Each 32 terms are summed from 0 as two interleaved blocks, then added with ordinary rounding.
  bool split_in_pairs = false;
};

/// The GPU whose arithmetic a compute capability has, as in 90 for 9.0; empty if it is not known.
std::optional<Gpu> gpu_of_capability(int capability);

/// The GPU's native instruction for the format, if it has one.
std::optional<TensorCore> tensor_core(Gpu gpu, DType operand);

/// What `mma.sync` does with a format that the GPU has. On Hopper and Blackwell it runs FP8 on the
/// fp16 units; otherwise it is the native instruction.
TensorCore mma_sync_core(Gpu gpu, DType operand);

/// A row-major matrix.
template <class Value>
struct RowsOf {
  Value* data;
  Index stride;
};

/// c[m, n] += a[m, k] b[k, n], with k in order.
void multiply_add(const TensorCore& core, Index m, Index n, Index k, RowsOf<const double> a,
                  RowsOf<const double> b, RowsOf<double> c);

}  // namespace opdiff
