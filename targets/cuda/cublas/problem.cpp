#include <opdiff/targets/cuda/cublas/problem.h>

#include <opdiff/targets/cpu/kernels.h>

#include <fmt/format.h>

#include <algorithm>

namespace opdiff::cuda {
namespace {

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  if (dtype == DType::fp16) return CUDA_R_16F;
  if (dtype == DType::e5m2) return CUDA_R_8F_E5M2;
  if (dtype == DType::uint8) return CUDA_R_4F_E2M1;
  return dtype == DType::e4m3fn ? CUDA_R_8F_E4M3 : CUDA_R_32F;
}

// Each attribute has a fixed size, so each value is passed with its type spelt out.

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  check(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                       sizeof value),
        "cublasLtMatmulDescSetAttribute");
}

template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, Value value) {
  check(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
        "cublasLtMatrixLayoutSetAttribute");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
         Value value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
        "cublasLtMatmulPreferenceSetAttribute");
}

/// A layout describes a matrix as it is stored: its rows run along the contiguous axis.
Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor, bool stored_transposed) {
  const Tensor stored =
      stored_transposed ? tensor.with_rank(3).swap_axes(1, 2) : tensor.with_rank(3);
  const Index codes = stored.dtype == DType::uint8 ? 2 : 1;  // in each element
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type_of(stored.dtype), codes * stored.shape[2],
                                   stored.shape[1], codes * stored.strides[1]),
        "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
  set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                    static_cast<std::int32_t>(stored.shape[0]));
  set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, codes * stored.strides[0]);
  return owned;
}

/// The alignment of every column of every matrix. The default promises 256 bytes.
std::uint32_t alignment_of(const Tensor& tensor, bool stored_transposed) {
  const Tensor three = tensor.with_rank(3);
  const std::uintptr_t bits =
      reinterpret_cast<std::uintptr_t>(tensor.data) | 256U |
      ((three.strides[0] | three.strides[stored_transposed ? 2 : 1]) * size_of(tensor.dtype));
  return static_cast<std::uint32_t>(bits & -bits);
}

struct Operand {
  const Tensor& tensor;
  bool transposed;
  const char* scale;
};

std::int32_t scale_mode(Scaling scaling, std::string_view scale) {
  if (scaling == Scaling::row) return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  if (scaling == Scaling::mx) return CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
  if (scaling == Scaling::nvfp4) return CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
  return scale == "a_scale" ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F
                            : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
}

/// `scales` are [rows, blocks].
Tensor arranged(const Tensor& scales, ScaleLayout layout) {
  layout.rows = scales.shape[0];
  layout.blocks = scales.shape[1];
  layout.scale_dtype = scales.dtype;
  cpu::Call<ScaleLayout> call{layout};
  const TensorSpec out = layout.signature(call.path).outputs[0];
  call.inputs.assign("scales", scales);
  call.outputs.assign("out", Tensor::empty(out.dtype, out.shape));
  cpu::compute(call);
  return call.outputs["out"];
}

Owned<cublasLtMatmulDesc_t> operation_of(const Gemm& gemm, const Path& path, const Tensors& inputs,
                                         const Operand& a, const Operand& b) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(
            &operation,
            path.operand == DType::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
            CUDA_R_32F),
        "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
  // An operand that is stored the same way round as c is already as cuBLASLt needs it.
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
                    a.transposed == gemm.trans_c ? CUBLAS_OP_N : CUBLAS_OP_T);
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
                    b.transposed == gemm.trans_c ? CUBLAS_OP_N : CUBLAS_OP_T);
  if (gemm.bias) {
    set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, inputs["bias"].data);
  }
  if (gemm.has_scale_matrices()) {
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                      scale_mode(gemm.scaling, a.scale));
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                      scale_mode(gemm.scaling, b.scale));
  }
  if (gemm.scaling != Scaling::none) {
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, inputs[a.scale].data);
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, inputs[b.scale].data);
  }
  if (path.is_fp8()) {
    set<std::int8_t>(operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM,
                     path.admits(Shortcut::narrow_accumulator) ? 1 : 0);
  }
  return owned;
}

}  // namespace

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{}: {} ({})", call, cublasLtGetStatusString(status),
                                       cublasLtGetStatusName(status)));
}

std::optional<Unsupported> screen(const Gemm& gemm, const Path& path) {
  const DType result = gemm.out_dtype.value_or(path.result);
  if (gemm.bias && gemm.trans_c)
    return Unsupported{"cuBLASLt's bias runs along the contiguous axis of c"};
  if (gemm.scaling != Scaling::none && path.is_unquantised())
    return Unsupported{"cuBLASLt takes scales for FP8 and FP4 only"};
  if (gemm.has_scale_matrices() && gemm.batch)
    return Unsupported{"cuBLASLt takes no batch of scale matrices"};
  if (path.is_fp4() && gemm.scaling != Scaling::nvfp4)
    return Unsupported{"cuBLASLt takes FP4 as NVFP4 only"};
  const DType a = gemm.a_dtype.value_or(DType::e4m3fn);
  const DType b = gemm.b_dtype.value_or(DType::e4m3fn);
  if (std::max(a, b) > DType::e5m2 || std::min(a, b) == DType::e5m2)
    return Unsupported{"cuBLASLt takes no fnuz format, and e5m2 in one operand at most"};
  if (gemm.bias && !path.is_unquantised() && result == DType::fp32) {
    return Unsupported{"cuBLASLt's FP8 kernels take no fp32 bias"};
  }
  if (path.is_unquantised() && result != path.result && result != DType::fp32) {
    return Unsupported{"cuBLASLt gives the inputs' format or fp32"};
  }
  return {};
}

CublasProblem describe(const Gemm& gemm, const Path& path, Reduction reduction,
                       const Tensors& inputs, const Tensors& outputs) {
  const Operand left{inputs["a"], gemm.trans_a, "a_scale"};
  const Operand right{inputs["b"], gemm.trans_b, "b_scale"};
  const Operand& a = gemm.trans_c ? left : right;
  const Operand& b = gemm.trans_c ? right : left;
  const Tensor& d = outputs["c"];

  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
  Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                     alignment_of(a.tensor, a.transposed));
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                     alignment_of(b.tensor, b.transposed));
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                     alignment_of(d, gemm.trans_c));
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                     alignment_of(d, gemm.trans_c));
  if (reduction == Reduction::fp32_only) {
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return {operation_of(gemm, path, inputs, a, b),
          layout_of(a.tensor, a.transposed),
          layout_of(b.tensor, b.transposed),
          layout_of(d, gemm.trans_c),
          std::move(owned),
          a.tensor.data,
          b.tensor.data,
          d.data};
}

Tensors with_arranged_scales(const Gemm& gemm, Tensors inputs) {
  if (gemm.scaling == Scaling::block) {
    inputs.assign("a_scale", arranged(inputs["a_scale"], {.row_alignment = 1}));
    inputs.assign("b_scale", arranged(inputs["b_scale"], {.row_alignment = 4}));
  } else if (gemm.scaling == Scaling::mx || gemm.scaling == Scaling::nvfp4) {
    const ScaleLayout swizzled{.layout = ScaleLayout::Arrangement::swizzled};
    inputs.assign("a_scale", arranged(inputs["a_scale"], swizzled));
    inputs.assign("b_scale", arranged(inputs["b_scale"].swap_axes(0, 1), swizzled));
  }
  return inputs;
}

Sweep cublas_scaled_claims(const Path& path, int capability) {
  Range scaling = {"scaling", {path.is_fp4() ? "nvfp4" : "mx"}};
  if (capability < 100) scaling.values = {"row", "block"};
  Sweep sweep = {scaling,
                 {"trans_b", {"true"}},
                 {"alpha", {"1", "0.7"}},
                 {"out_dtype", {"none", "fp16", "fp32"}},
                 {"m", {}, 4},
                 {"n", {}, 16},
                 {"k", {}, 32}};
  if (path.is_fp8())
    sweep.insert(sweep.end(), {{"a_dtype", {"none", "none", "e5m2"}}, {"b_dtype"}});
  return sweep;
}

Sweep cublas_claims(const Path& path) {
  const std::vector<std::string> flag = {"false", "true"};
  Sweep sweep = {{"batch", {"none", "none", "3", "1"}},
                 {"alpha", {"1", "0.7", "-2.5"}},
                 {"beta", {"0", "1", "-0.6"}},
                 {"bias", flag}};
  if (path.is_fp8()) {
    // Up to Hopper, FP8 needs both operands contiguous along k, and 16-byte columns throughout.
    sweep.insert(sweep.end(), {{"scaling", {"tensor", "none"}},
                               {"out_dtype", {"none", "none", "fp16", "fp32"}},
                               {"trans_a", {}},
                               {"trans_b", {"true"}},
                               {"trans_c", {}},
                               {"pad", {"0", "16"}},
                               {"n", {}, 16},
                               {"k", {}, 16}});
  } else {
    sweep.insert(sweep.end(),
                 {{"out_dtype", {"none", path.result == DType::fp32 ? "none" : "fp32"}},
                  {"trans_a", flag},
                  {"trans_b", flag},
                  {"trans_c", {"false", "false", "false", "true"}},
                  {"pad", {"0", "8", "1"}}});
  }
  return sweep;
}

}  // namespace opdiff::cuda
