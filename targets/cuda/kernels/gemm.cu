#include <opdiff/targets/cuda/kernels/host_warp.h>
#include <opdiff/targets/cuda/kernels/kernels.h>
#include <opdiff/targets/cuda/kernels/view.cuh>

#include <array>

namespace opdiff::cuda {
namespace {

constexpr int tile_m = 16;
constexpr int tile_n = 8;

#define OPDIFF_MMA(shape_and_types)                                                   \
  asm volatile("mma.sync.aligned." shape_and_types                                    \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(f.c[0]), "+f"(f.c[1]), "+f"(f.c[2]), "+f"(f.c[3])               \
               : "r"(f.a[0]), "r"(f.a[1]), "r"(f.a[2]), "r"(f.a[3]), "r"(f.b[0]), "r"(f.b[1]))

/// The one step that is not shared: it takes all lanes of a warp at once.
template <DType operand>
OPDIFF_SHARED void mma(Fragment* lanes) {
#ifdef __CUDA_ARCH__
  Fragment& f = lanes[0];
  if constexpr (operand == DType::tf32) OPDIFF_MMA("m16n8k8.row.col.f32.tf32.tf32");
  if constexpr (operand == DType::bf16) OPDIFF_MMA("m16n8k16.row.col.f32.bf16.bf16");
  if constexpr (operand == DType::fp16) OPDIFF_MMA("m16n8k16.row.col.f32.f16.f16");
#if __CUDA_ARCH__ >= 890
  if constexpr (operand == DType::e4m3fn) OPDIFF_MMA("m16n8k32.row.col.f32.e4m3.e4m3");
#else
  if constexpr (operand == DType::e4m3fn) __trap();
#endif
#else
  host_mma(operand, lanes);
#endif
}

struct Arguments {
  View a, b, c, bias, a_scale, b_scale;  ///< the last three may have no data
  Index batches, m, n, k;
  float alpha, beta;
  bool rounds_tf32;  ///< if not, the tensor core drops the low bits
};

/// `Code` is an unsigned integer as wide as an operand.
template <DType operand, class Code>
struct GemmBody : Arguments {
  static constexpr Index per_word = 4 / sizeof(Code);

  OPDIFF_SHARED Index warps() const { return batches * ceil_div(m, tile_m) * ceil_div(n, tile_n); }

  /// Consecutive terms from `first`, `step` apart in memory, with zeros beyond the matrix.
  OPDIFF_SHARED std::uint32_t word(const View& matrix, Index batch, Index row, Index column,
                                   bool inside, Index first, Index step) const {
    std::uint32_t bits = 0;
    for (int i = 0; i < per_word; ++i) {
      if (!inside || first + i >= k) break;
      bits |= std::uint32_t{matrix.at<const Code>(0, batch, row, column)[(first + i) * step]}
              << (8 * sizeof(Code) * i);
    }
    const bool finite = (bits & 0x7f800000U) != 0x7f800000U;
    // To nearest with ties away, as cvt.rna does.
    return operand == DType::tf32 && rounds_tf32 && finite ? (bits + 0x1000U) & ~0x1fffU : bits;
  }

  OPDIFF_SHARED void finish(Index batch, Index row, Index column, float sum) const {
    if (row >= m || column >= n) return;
    float factor = alpha;
    if (a_scale.data != nullptr) factor *= a_scale.load(0, 0, 0, 0) * b_scale.load(0, 0, 0, 0);
    float value = sum * factor;
    if (beta != 0) value += beta * c.load(0, batch, row, column);
    if (bias.data != nullptr) value += bias.load(0, 0, 0, column);
    c.store(0, batch, row, column, value);
  }

  /// `count` lanes of one warp, in step: one on the GPU, all of them on the CPU.
  template <int count>
  OPDIFF_SHARED void run_lanes(Index warp, int first_lane) const {
    if (warp >= warps()) return;
    const Index left = warp % ceil_div(n, tile_n) * tile_n;
    const Index top = warp / ceil_div(n, tile_n) % ceil_div(m, tile_m) * tile_m;
    const Index batch = warp / ceil_div(n, tile_n) / ceil_div(m, tile_m);

    std::array<Fragment, count> lanes{};
    for (Index start = 0; start < k; start += 8 * per_word) {
      for (int l = 0; l < count; ++l) {
        const Index group = (first_lane + l) / 4;
        for (Index half = 0; half < 2; ++half) {
          const Index first = start + (((4 * half) + ((first_lane + l) % 4)) * per_word);
          for (Index lower = 0; lower < 2; ++lower) {
            const Index row = top + group + (8 * lower);
            lanes[l].a[(2 * half) + lower] = word(a, batch, row, 0, row < m, first, a.strides[3]);
          }
          lanes[l].b[half] = word(b, batch, 0, left + group, left + group < n, first, b.strides[2]);
        }
      }
      mma<operand>(lanes.data());
    }
    for (int l = 0; l < count; ++l) {
      const Index lane = first_lane + l;
      for (Index i = 0; i < 4; ++i) {
        finish(batch, top + (lane / 4) + (i / 2 * 8), left + (lane % 4 * 2) + (i % 2),
               lanes[l].c[i]);
      }
    }
  }

  OPDIFF_SHARED void operator()(Index thread) const {
    const auto lane = static_cast<int>(thread % warp_lanes);
#ifdef __CUDA_ARCH__
    run_lanes<1>(thread / warp_lanes, lane);
#else
    if (lane == 0) run_lanes<warp_lanes>(thread / warp_lanes, 0);
#endif
  }
};

}  // namespace

Computed launch(Place place, const Gemm& gemm, const Path& path, const Tensors& inputs,
                const Tensors& outputs) {
  const bool scaled = gemm.scaling == Scaling::tensor;
  const Arguments arguments{View(inputs["a"]),
                            View(inputs["b"]),
                            View(outputs["c"]),
                            gemm.bias ? View(inputs["bias"]) : View(),
                            scaled ? View(inputs["a_scale"]) : View(),
                            scaled ? View(inputs["b_scale"]) : View(),
                            gemm.batch.value_or(1),
                            gemm.m,
                            gemm.n,
                            gemm.k,
                            static_cast<float>(gemm.alpha),
                            static_cast<float>(gemm.beta),
                            !path.admits(Shortcut::truncated_operands)};
  const auto start = [&](const auto& body) { launch_grid(place, body.warps() * warp_lanes, body); };
  if (path.operand == DType::tf32) start(GemmBody<DType::tf32, std::uint32_t>{arguments});
  if (path.operand == DType::bf16) start(GemmBody<DType::bf16, std::uint16_t>{arguments});
  if (path.operand == DType::fp16) start(GemmBody<DType::fp16, std::uint16_t>{arguments});
  if (path.operand == DType::e4m3fn) start(GemmBody<DType::e4m3fn, std::uint8_t>{arguments});
  return {};
}

}  // namespace opdiff::cuda
