// Reads cuBLASLt's descriptors back, and computes what its manual says that they mean.
#include "support/support.h"

#include <opdiff/targets/cuda/cublas/problem.h>

#include <fmt/format.h>

#include <map>
#include <numeric>

namespace opdiff::test {
namespace {

using cuda::CublasProblem;
using cuda::Reduction;

template <class Value, class Getter, class Object, class Attribute>
Value attribute(Getter get, const Object& object, Attribute name) {
  Value value{};
  std::size_t written = 0;
  cuda::check(get(object.get(), name, static_cast<void*>(&value), sizeof value, &written),
              "reading an attribute");
  return value;
}

template <class Value>
Value of_operation(const CublasProblem& problem, cublasLtMatmulDescAttributes_t name) {
  return attribute<Value>(cublasLtMatmulDescGetAttribute, problem.operation, name);
}

std::uint32_t preferred(const CublasProblem& problem, cublasLtMatmulPreferenceAttributes_t name) {
  return attribute<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, problem.preference, name);
}

Tensor view(const void* data, DType dtype, const Shape& shape, const Shape& strides) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, shape, strides};
}

/// [batch, row, column] of a column-major layout, which must be valid and as aligned as promised.
Tensor matrix_of(const cuda::Owned<cublasLtMatrixLayout_t>& layout, const void* data,
                 std::uint32_t alignment) {
  const auto get = [&]<class Value>(Value, cublasLtMatrixLayoutAttribute_t name) {
    return static_cast<Index>(attribute<Value>(cublasLtMatrixLayoutGetAttribute, layout, name));
  };
  const std::map<Index, DType> types = {{CUDA_R_32F, DType::fp32},
                                        {CUDA_R_16BF, DType::bf16},
                                        {CUDA_R_16F, DType::fp16},
                                        {CUDA_R_8F_E4M3, DType::e4m3fn}};
  EXPECT_EQ(get(0, CUBLASLT_MATRIX_LAYOUT_ORDER), CUBLASLT_ORDER_COL);
  const Tensor matrix =
      view(data, types.at(get(0, CUBLASLT_MATRIX_LAYOUT_TYPE)),
           {get(0, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), get(Index{}, CUBLASLT_MATRIX_LAYOUT_ROWS),
            get(Index{}, CUBLASLT_MATRIX_LAYOUT_COLS)},
           {get(Index{}, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1,
            get(Index{}, CUBLASLT_MATRIX_LAYOUT_LD)});
  EXPECT_GE(matrix.strides[2], matrix.shape[1]);
  const Tensor last = matrix[matrix.shape[0] - 1];
  for (const Tensor& column : {matrix, last, last.slice(1, 1, 0)}) {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(column.data) % alignment, 0);
  }
  return matrix;
}

/// D = alpha * scales * op(A) op(B) + beta * D + bias, with a bias for each row of D.
void compute(const Gemm& gemm, const CublasProblem& problem) {
  const auto operand = [&](const auto& layout, const void* data, auto alignment, auto transpose) {
    const Tensor stored = matrix_of(layout, data, preferred(problem, alignment));
    return of_operation<std::int32_t>(problem, transpose) == CUBLAS_OP_T ? stored.swap_axes(1, 2)
                                                                         : stored;
  };
  const Tensor a = operand(problem.a_layout, problem.a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                           CUBLASLT_MATMUL_DESC_TRANSA);
  const Tensor b = operand(problem.b_layout, problem.b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                           CUBLASLT_MATMUL_DESC_TRANSB);
  const Tensor d = matrix_of(problem.d_layout, problem.d,
                             preferred(problem, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES));
  const Index rows = d.shape[1];
  const Index columns = d.shape[2];
  const Index k = a.shape[2];
  ASSERT_THAT(a.shape, ElementsAre(d.shape[0], rows, k));
  ASSERT_THAT(b.shape, ElementsAre(d.shape[0], k, columns));

  double factor = gemm.alpha;
  for (const auto name :
       {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER}) {
    if (const auto* scale = of_operation<const float*>(problem, name)) factor *= *scale;
  }
  std::vector<double> bias(rows);
  if (of_operation<std::uint32_t>(problem, CUBLASLT_MATMUL_DESC_EPILOGUE) ==
      CUBLASLT_EPILOGUE_BIAS) {
    bias = read_values(view(of_operation<const void*>(problem, CUBLASLT_MATMUL_DESC_BIAS_POINTER),
                            d.dtype, {rows}, {1}));
  }
  const std::vector<double> left = read_values(a);
  const std::vector<double> right = read_values(b.swap_axes(1, 2));
  change_values(d, [&](Index i, double old) {
    const double* row = &left[i / columns * k];
    const double* column = &right[((i / columns / rows * columns) + (i % columns)) * k];
    return (factor * std::inner_product(row, row + k, column, 0.0)) +
           (gemm.beta != 0 ? gemm.beta * old : 0) + bias[i / columns % rows];
  });
}

Kernel by_the_manual() {
  const auto run = [](const Case& c, const Tensors& inputs, const Tensors& outputs) -> Outcome {
    const auto gemm = read<Gemm>(c);
    if (const auto declined = cuda::screen(gemm, c.path)) return *declined;
    return cuda::on_copies(
        cuda::Place::host, inputs, outputs, [&](const Tensors& in, const Tensors& out) {
          compute(gemm, cuda::describe(gemm, c.path, Reduction::fp32_only, in, out));
          return Outcome();
        });
  };
  return {.op = "gemm", .claims = cuda::cublas_claims, .run = run};
}

TEST(CublasDescriptors, MeanTheRightProductInEveryLayout) {
  for (const char* path : {"fp32", "tf32", "bf16", "fp16", "fp8 scaling=tensor"}) {
    for (int bits = 0; bits < 64; ++bits) {
      const auto bit = [&](int place) { return (bits >> place) % 2 == 1; };
      const CaseResult result =
          judge(by_the_manual(), fmt::format("gemm path={} m=5 n=7 k=9 beta=0.5 trans_a={} "
                                             "trans_b={} trans_c={} batch={} pad={} bias={}",
                                             path, bit(0), bit(1), bit(2), bit(3) ? "3" : "none",
                                             bit(4) ? 1 : 0, bit(5)));
      EXPECT_EQ(result.status, bit(2) && bit(5) ? Status::unsupported : Status::passed)
          << result.text;
    }
  }
}

TEST(CublasDescriptors, PassTheQuickTier) {
  for (const char* path : {"bf16", "fp8"}) {
    const Section section = quick_suite(by_the_manual(), path);
    EXPECT_EQ(section.verdict, Verdict::passed) << shown(section);
  }
}

struct Described {
  GuardedCall call;
  CublasProblem problem;
};

Described described(const Case& c, Reduction reduction = Reduction::fp32_only) {
  const Operator& op = find_operator("gemm");
  const GuardedCall call(op.definition.signature(c), op.fixtures.inputs_of(c), 0);
  return {call, cuda::describe(read<Gemm>(c), c.path, reduction, call.inputs(), call.outputs())};
}

TEST(CublasDescriptors, FollowThePathAndTheReduction) {
  const auto on = [](const std::string& path, Reduction reduction = Reduction::fp32_only) {
    return described(read_case("gemm m=16 n=16 k=16 path=" + path), reduction).problem;
  };
  EXPECT_EQ(of_operation<std::int32_t>(on("fp32"), CUBLASLT_MATMUL_DESC_COMPUTE_TYPE),
            CUBLAS_COMPUTE_32F);
  EXPECT_EQ(of_operation<std::int32_t>(on("tf32"), CUBLASLT_MATMUL_DESC_COMPUTE_TYPE),
            CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_EQ(of_operation<std::int32_t>(on("fp16"), CUBLASLT_MATMUL_DESC_COMPUTE_TYPE),
            CUBLAS_COMPUTE_32F);
  EXPECT_EQ(of_operation<std::int8_t>(on("fp8"), CUBLASLT_MATMUL_DESC_FAST_ACCUM), 0);
  EXPECT_EQ(of_operation<std::int8_t>(on("fp8-fast-accum"), CUBLASLT_MATMUL_DESC_FAST_ACCUM), 1);
  EXPECT_EQ(preferred(on("bf16"), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK),
            CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  EXPECT_EQ(preferred(on("bf16", Reduction::library_default),
                      CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) &
                7U,
            CUBLASLT_REDUCTION_SCHEME_MASK);
}

TEST(CublasDescriptors, EveryPlannedFp8CaseMeetsHoppersRules) {
  const Kernel kernel = by_the_manual();
  for (const Case& c : plan_section("", find_operator("gemm"), kernel, {find_path("fp8")}).cases) {
    const auto [call, problem] = described(c);
    ASSERT_EQ(of_operation<std::int32_t>(problem, CUBLASLT_MATMUL_DESC_TRANSA), CUBLAS_OP_T);
    ASSERT_EQ(of_operation<std::int32_t>(problem, CUBLASLT_MATMUL_DESC_TRANSB), CUBLAS_OP_N);
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES}) {
      ASSERT_GE(preferred(problem, name), 16) << to_text(c);
    }
    if (read<Gemm>(c).scaling == Scaling::none) continue;
    ASSERT_EQ(of_operation<const void*>(problem, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER),
              call.inputs()["b_scale"].data);
  }
}

// The offsets are the manual's, with m and n the other way round.
TEST(CublasDescriptors, ScalesLieWhereTheManualSays) {
  const auto swizzled = [](Index row, Index block, Index blocks) {
    return ((row / 128 * ceil_div(blocks, 4) + block / 4) * 512) + (row % 32 * 16) +
           (row % 128 / 32 * 4) + (block % 4);
  };
  const std::map<std::string, std::pair<int, int>> modes = {{"path=fp8 scaling=row", {3, 3}},
                                                            {"path=fp8 scaling=block", {5, 4}},
                                                            {"path=fp8 scaling=mx", {2, 2}},
                                                            {"path=fp4 scaling=nvfp4", {1, 1}}};
  for (const auto& [options, mode] : modes) {
    const Case c = read_case("gemm m=132 n=272 k=672 trans_b=true " + options);
    const auto gemm = read<Gemm>(c);
    const Tensors given = find_operator("gemm").fixtures.inputs_of(c);
    const GuardedCall call(gemm.signature(c.path), given, 0);
    const Tensors inputs = cuda::with_arranged_scales(gemm, call.inputs());
    ASSERT_FALSE(cuda::screen(gemm, c.path));
    const CublasProblem problem =
        cuda::describe(gemm, c.path, Reduction::fp32_only, inputs, call.outputs());
    EXPECT_EQ(of_operation<std::int32_t>(problem, CUBLASLT_MATMUL_DESC_A_SCALE_MODE), mode.first);
    EXPECT_EQ(of_operation<std::int32_t>(problem, CUBLASLT_MATMUL_DESC_B_SCALE_MODE), mode.second);
    EXPECT_EQ(attribute<Index>(cublasLtMatrixLayoutGetAttribute, problem.a_layout,
                               CUBLASLT_MATRIX_LAYOUT_ROWS),
              gemm.k);
    EXPECT_EQ(attribute<Index>(cublasLtMatrixLayoutGetAttribute, problem.a_layout,
                               CUBLASLT_MATRIX_LAYOUT_LD),
              gemm.k);
    for (const bool is_weight : {false, true}) {
      const Tensor scales = is_weight ? given["b_scale"].swap_axes(0, 1) : given["a_scale"];
      const auto [rows, blocks] = std::pair(scales.shape[0], scales.shape[1]);
      const auto* start =
          of_operation<const std::byte*>(problem, is_weight ? CUBLASLT_MATMUL_DESC_A_SCALE_POINTER
                                                            : CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
      for (Index i = 0; i < scales.size(); ++i) {
        const auto [row, block] = std::pair(i / blocks, i % blocks);
        Index offset = (block * rows) + row;
        if (gemm.scaling == Scaling::block && is_weight)
          offset = (row * ceil_div(blocks, 4) * 4) + block;
        if (size_of(scales.dtype) == 1) offset = swizzled(row, block, blocks);
        ASSERT_EQ(
            read_values(view(start + (offset * size_of(scales.dtype)), scales.dtype, {1}, {1}))[0],
            value_at(scales, {row, block}))
            << options;
      }
    }
  }
}

}  // namespace
}  // namespace opdiff::test
