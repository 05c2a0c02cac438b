#include <opdiff/targets/sound/controls.h>

#include <opdiff/targets/variants/flash.h>
#include <opdiff/targets/variants/product.h>
#include <opdiff/targets/variants/rotary.h>
#include <opdiff/targets/variants/rows.h>

#include <complex>
#include <numbers>

namespace opdiff::sound {
namespace {

using namespace variants;
constexpr float log2e = std::numbers::log2e_v<float>;

float by_exp2(float x) { return approximate(std::exp2(static_cast<double>(x * log2e))); }
float by_reciprocal(float a, float b) { return a * approximate(1 / static_cast<double>(b)); }

void add_gemm(const Adder<Gemm>& add) {
  const auto sliced = [](const std::function<std::vector<Slice>(Index)>& slices) {
    return [=](const cpu::Call<Gemm>& call) { by_slices(call, slices); };
  };
  add("tiles-of-32", {}, "sums tiles of 32 terms, then the tiles", "",
      sliced([](Index k) { return slices_of(k, 32); }));
  add("tiles-of-384", {}, "the same with 384", "",
      sliced([](Index k) { return slices_of(k, 384); }));
  add("backwards", {}, "sums from the last term to the first", "",
      sliced([](Index k) { return std::vector<Slice>{{0, k, true}}; }));
  add("split-k", {}, "adds five slices of k in fp32, last first", "", sliced([](Index k) {
        std::vector<Slice> slices = slices_of(k, ceil_div(k, 5));
        std::ranges::reverse(slices);
        return slices;
      }));
  add("stream-k", {}, "cuts k unevenly, and walks its pieces both ways", "", sliced([](Index k) {
        return std::vector<Slice>{{k / 7, k * 2 / 3}, {k * 2 / 3, k, true}, {0, k / 7}};
      }));
  add("fused", {}, "uses fused multiply-adds", "path=fp32,bf16", [](cpu::Call<Gemm> call) {
    call.machine.multiply_add = cpu::fused_fp32_machine().multiply_add;
    cpu::compute(call);
  });
  add("alpha-first", {}, "multiplies a by alpha before the product", "path=fp32",
      [](cpu::Call<Gemm> call) {
        edit(call.inputs, "a",
             [&](Index, double a) { return a * static_cast<float>(call.op.alpha); });
        call.op.alpha = 1;
        cpu::compute(call);
      });
  add("scaled-tiles", {}, "sums each block of scales in tiles of 16, backwards",
      "path=fp8 scaling=row,block,mx", sliced([](Index k) {
        std::vector<Slice> slices = slices_of(k, 16);
        for (Slice& slice : slices) slice.backwards = true;
        return slices;
      }));
  add("fp4-tiles", {}, "sums FP4 in tiles of 8", "path=fp4 scaling=mx,nvfp4 groups=none,4",
      sliced([](Index k) { return slices_of(k, 8); }));
}

void add_attention(const Adder<Attention>& add) {
  const auto with = [](const FlashSteps& steps) {
    return [=](const cpu::Call<Attention>& call) { flash(call, steps); };
  };
  const std::string usual = "path=fp32,bf16,fp16 softcap=none,none,30 sinks=false,false,true";
  add("tiles-of-16", {}, "takes 16 keys at a time", usual, with({.tile = 16}));
  add("one-tile", {}, "takes all keys at once", usual, with({.tile = largest_size}));
  add("backwards", {}, "walks its tiles from the last", usual, with({.backwards = true}));
  add("exp2", {}, "uses an approximate exp2 and reciprocal", usual,
      with({.exp = by_exp2, .divide = by_reciprocal}));
  add("lazy", {}, "rescales only when the maximum grows 256-fold", usual,
      with({.tile = 32, .lazy = 8 / log2e}));
  add("split-kv", {}, "merges seven splits in fp32", usual, with({.tile = 32, .splits = 7}));
  add("narrow-splits", {}, "merges four splits that it held in bf16", "path=bf16",
      with({.splits = 4, .of_partials = DType::bf16}));
  add("wide-probabilities", {}, "never rounds its probabilities", "path=bf16-strict,fp16-strict",
      with({.of_probabilities = DType::fp32}));
  add("fp8-backwards", {}, "walks FP8 tiles of 128 from the last", "path=fp8",
      with({.tile = 128, .backwards = true, .exp = by_exp2}));
}

void add_rope(const Adder<Rope>& add) {
  using Call = cpu::Call<Rope>;
  const auto at = [](float angle) { return std::pair(std::cos(angle), std::sin(angle)); };
  const std::string computed = "table=false table_dtype=none path=fp32,bf16,fp16";
  add("exp2", {}, "takes its frequencies by exp2", computed, [=](const Call& call) {
    const float step =
        -std::log2(static_cast<float>(call.op.base)) / static_cast<float>(call.op.pairs());
    rotary(call, [&](float position, Index pair) {
      return at(position * std::exp2(step * static_cast<float>(pair)));
    });
  });
  add("division", {}, "divides the position by a wavelength", computed, [=](const Call& call) {
    rotary(call, [&](float position, Index pair) {
      return at(position /
                std::pow(static_cast<float>(call.op.base),
                         static_cast<float>(pair) / static_cast<float>(call.op.pairs())));
    });
  });
  add("in-turns", {}, "counts angles in turns, and drops the whole ones", computed,
      [=](const Call& call) {
        constexpr float turn = 2 * std::numbers::pi_v<float>;
        rotary(call, [&](float position, Index pair) {
          return at(std::remainder(position * (frequency_of(call.op, pair) / turn), 1.0F) * turn);
        });
      });
  add("two-steps", {}, "multiplies a coarse turn by a fine one", computed, [](const Call& call) {
    rotary(call, [&](float position, Index pair) {
      const float fine = std::fmod(position, 128.0F);
      const auto both = std::polar(1.0F, (position - fine) * frequency_of(call.op, pair)) *
                        std::polar(1.0F, fine * frequency_of(call.op, pair));
      return std::pair(both.real(), both.imag());
    });
  });
}

void add_softmax(const Adder<Softmax>& add) {
  const auto with = [](const SoftmaxSteps& steps) {
    return [=](const cpu::Call<Softmax>& call) { softmax(call, steps); };
  };
  add("exp2", {}, "uses an approximate exp2 and reciprocal", "",
      with({.exp = by_exp2, .divide = by_reciprocal}));
  add("32-lanes", {}, "sums as a warp does", "", with({.sum = in_lanes(32)}));
  add("backwards", {}, "sums from the end", "", with({.sum = backwards}));
  add("pairwise", {}, "sums in a tree", "", with({.sum = pairwise}));
  add("loose-maximum", {}, "subtracts the maximum rounded up to a multiple of 4", "",
      with({.maximum = [](Row row) { return std::ceil(std::ranges::max(row) / 4) * 4; }}));
  add("online", {}, "keeps a running maximum and sum, in one pass", "",
      [](const cpu::Call<Softmax>& call) {
        by_rows(call.inputs["x"], call.outputs["y"], [&](Row row, Index) {
          float top = std::numeric_limits<float>::lowest();
          float sum = 0;
          for (const float x : row) {
            sum = sum * std::exp(top - std::max(top, x)) + std::exp(x - std::max(top, x));
            top = std::max(top, x);
          }
          for (float& x : row)
            x = call.op.log ? x - (top + std::log(sum)) : std::exp(x - top) / sum;
        });
      });
}

std::pair<float, float> welford(Row row, Index lanes) {
  float count = 0;
  float mean = 0;
  float squares = 0;
  for (Index lane = 0; lane < std::min(lanes, std::ssize(row)); ++lane) {
    float own_count = 0;
    float own_mean = 0;
    float own_squares = 0;
    for (Index i = lane; i < std::ssize(row); i += lanes) {
      const float step = row[i] - own_mean;
      own_mean += step / ++own_count;
      own_squares += step * (row[i] - own_mean);
    }
    const float gap = own_mean - mean;
    squares += own_squares + gap * gap * count * own_count / (count + own_count);
    count += own_count;
    mean += gap * own_count / count;
  }
  return {mean, squares / count};
}

void add_norms(const Adder<RmsNorm>& rms, const Adder<LayerNorm>& layer) {
  const auto with = [](const NormSteps& steps) {
    return [=](const auto& call) { norm(call.op, call.inputs, call.outputs, steps); };
  };
  const auto by_rsqrt = [](float variance, float eps) {
    return approximate(1 / std::sqrt(static_cast<double>(variance + eps)));
  };
  rms("rsqrt", {}, "sums in 128 lanes, with an approximate inverse root", "",
      with({.sum = in_lanes(128), .inverse_root = by_rsqrt}));
  rms("blocks", {}, "sums blocks of 96, and folds the weight into the factor", "",
      with({.sum = in_blocks(96),
            .finish = [](float x, float r, float w, float) { return x * (r * w); }}));
  rms("compensated", {}, "sums with Kahan's compensation", "", with({.sum = compensated}));
  rms("rounded-sum", {}, "rounds x + residual, and weights before it normalises", "path=bf16",
      with({.finish = [](float x, float r, float w, float) { return x * w * r; },
            .of_residual = DType::bf16}));
  layer("welford", {}, "uses Welford's update", "",
        with({.moments = [](Row row) { return welford(row, 1); }}));
  layer("parallel-welford", {}, "merges 32 lanes of it", "",
        with({.moments = [](Row row) { return welford(row, 32); }, .inverse_root = by_rsqrt}));
  layer("backwards", {}, "sums from the end", "", with({.sum = backwards}));
  layer("fused", {}, "sums in a tree, and ends with a fused multiply-add", "",
        with({.sum = pairwise,
              .finish = [](float x, float r, float w, float b) { return std::fma(x, r * w, b); }}));
}

void add_glu(const Adder<Glu>& add) {
  const auto gated = [](const std::function<float(float, float)>& function) {
    return [=](const cpu::Call<Glu>& call) { glu(call, function); };
  };
  add("exp2", {}, "uses an approximate exp2 and reciprocal", "activation=silu",
      gated(
          [](float g, float u) { return by_reciprocal(g * u, 1 + by_exp2(std::min(-g, 80.0F))); }));
  add("silu-by-tanh", {}, "makes its sigmoid of a tanh", "activation=silu",
      gated([](float g, float u) { return (g / 2 + g / 2 * std::tanh(g / 2)) * u; }));
  add("gelu-by-sigmoid", {}, "makes its tanh of an exponential", "activation=gelu_tanh",
      gated([](float g, float u) {
        return g / (1 + std::exp(-g * (1.5957691F + 0.07135481F * g * g))) * u;
      }));
  add("gelu-by-erfc", {}, "uses erfc", "activation=gelu",
      gated([](float g, float u) { return g * u * std::erfc(-g * 0.70710678F) / 2; }));
}

void add_combine(const Adder<MoeCombine>& add) {
  add("backwards", {}, "adds the slots from the last, with the scale folded into the weights", "",
      [](cpu::Call<MoeCombine> call) {
        const Index top_k = call.op.top_k;
        for (const char* name : {"rows", "weights"}) {
          const std::vector<double> values = read_values(call.inputs[name]);
          edit(call.inputs, name, [&](Index i, double) {
            return values[i + top_k - 1 - (2 * (i % top_k))] * (*name == 'w' ? call.op.scale : 1);
          });
        }
        call.op.scale = 1;
        cpu::compute(call);
      });
}

}  // namespace

Specimens controls() {
  Specimens list;
  add_gemm(Adder<Gemm>(list));
  add_attention(Adder<Attention>(list));
  add_rope(Adder<Rope>(list));
  add_softmax(Adder<Softmax>(list));
  add_norms(Adder<RmsNorm>(list), Adder<LayerNorm>(list));
  add_glu(Adder<Glu>(list));
  add_combine(Adder<MoeCombine>(list));
  return list;
}

}  // namespace opdiff::sound
