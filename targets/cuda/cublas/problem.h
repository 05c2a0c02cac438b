// A GEMM as cuBLASLt's descriptors. Making them needs no GPU.
#pragma once

#include <opdiff/ops/gemm.h>
#include <opdiff/targets/cuda/device.h>

#include <cublasLt.h>

namespace opdiff::cuda {

/// Throws `std::runtime_error`, naming the call, unless it succeeded.
void check(cublasStatus_t status, const char* call);

template <class Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, cublasStatus_t (*)(Pointer)>;

/// The formats in which cuBLASLt may hold the partial sums of split-K.
enum class Reduction : std::uint8_t { fp32_only, library_default };

constexpr std::uint64_t workspace_bytes = 32 << 20;

/// D = alpha op(A) op(B) + beta D + bias, column-major. For a row-major c, D is its transpose, so A
/// is opdiff's b and B its a.
struct CublasProblem {
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a_layout;
  Owned<cublasLtMatrixLayout_t> b_layout;
  Owned<cublasLtMatrixLayout_t> d_layout;
  Owned<cublasLtMatmulPreference_t> preference;
  const void* a;
  const void* b;
  void* d;
};

/// What cuBLASLt cannot express, or documents as an invalid call. The rest is for it to decide.
std::optional<Unsupported> screen(const Gemm& gemm, const Path& path);

CublasProblem describe(const Gemm& gemm, const Path& path, Reduction reduction,
                       const Tensors& inputs, const Tensors& outputs);

/// The inputs with their scale matrices in the layouts that cuBLASLt reads.
Tensors with_arranged_scales(const Gemm& gemm, Tensors inputs);

Sweep cublas_claims(const Path& path);
/// Hopper takes scales by row and by blocks of 128; Blackwell takes MXFP8 and NVFP4.
Sweep cublas_scaled_claims(const Path& path, int capability);

}  // namespace opdiff::cuda
