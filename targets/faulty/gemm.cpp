#include <opdiff/targets/faulty/faults.h>

#include <opdiff/targets/variants/product.h>

#include <algorithm>
#include <cmath>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Gemm>;

void with_terms(const Call& call, Index first, Index end) {
  by_slices(call, [=](Index) { return std::vector<Slice>{{first, end}}; });
}

// The edge columns take a slower route, which parks its sums in bf16 between tiles of k.
void narrow_edge(Call call) {
  call.machine.multiply_add = [sound = call.machine.multiply_add](Index m, Index n, Index k,
                                                                  const float* a, const float* b,
                                                                  float* c) {
    constexpr Index tile = 32;
    for (Index i = 0; i < m; ++i) {
      float* row = c + (i * n);
      for (Index start = 0; start < k; start += tile) {
        const Index edge = n > tile && start > 0 ? n - (n % tile) : n;
        std::ranges::copy(cpu::rounded({DType::bf16}, {row + edge, row + n}), row + edge);
        sound(1, n, std::min(tile, k - start), a + (i * k) + start, b + (start * n), row);
      }
    }
  };
  cpu::compute(call);
}

void add_structural(const Adder<Gemm>& add) {
  add("dropped-tail", {tail}, "leaves out the last k % 8 terms", "",
      [](const Call& call) { with_terms(call, 0, call.op.k / 8 * 8); });
  add("long-tail", {tail}, "does so only past k = 1024", "", [](const Call& call) {
    with_terms(call, 0, call.op.k > 1024 ? call.op.k / 8 * 8 : call.op.k);
  });
  add("k-capped", {tail}, "stops at 2048 terms", "",
      [](const Call& call) { with_terms(call, 0, std::min<Index>(call.op.k, 2048)); });
  add("overlapping-tail", {tail}, "moves its last tile of k back, and sums the overlap twice", "",
      [](const Call& call) {
        by_slices(call, [](Index k) {
          std::vector<Slice> slices = slices_of(k, 16);
          slices.back().first = std::max<Index>(0, k - 16);
          return slices;
        });
      });
  add("corner", {tail}, "zeroes the corner that is ragged in both m and n", "",
      [](const Call& call) {
        const auto [m, n] = std::pair(call.op.m, call.op.n);
        compute_then(call, "c", [&](Index i, double c) {
          return m > 32 && n > 32 && i / n % m >= m / 32 * 32 && i % n >= n / 32 * 32 ? 0 : c;
        });
      });
  add("last-row", {unwritten}, "skips the last row when m % 16 is 1", "beta=0 batch=none",
      [](Call call) {
        if (call.op.m > 1 && call.op.m % 16 == 1) --call.op.m;
        cpu::compute(call);
      });
  add("overrun", {out_of_bounds}, "stores one element past the last row if n % 4 != 0", "",
      [](const Call& call) {
        cpu::compute(call);
        if (call.op.n % 4 != 0 && !call.op.trans_c)
          clear(call.outputs["c"].with_rank(3)[0][call.op.m - 1].slice(0, call.op.n, 1));
      });
  add("grouped-overrun", {out_of_bounds}, "bounds its tiles in m alone",
      "groups=4 batch=none beta=0 bias=false trans_c=false", [](const Call& call) {
        cpu::compute(call);
        clear(call.outputs["c"][call.op.m - 1].slice(0, call.op.n, -call.op.n & 31));
      });
  add("empty-group", {layout, offset}, "hands an empty group's weights to the next",
      "groups=5 batch=none beta=0 bias=false", [](Call call) {
        std::vector<double> sizes = read_values(call.inputs["group_sizes"]);
        std::erase(sizes, 0);
        edit(call.inputs, "group_sizes",
             [&](Index i, double) { return i < std::ssize(sizes) ? sizes[i] : 0; });
        cpu::compute(call);
      });
  add("shared-b", {layout}, "multiplies every matrix of a batch by the first b", "", [](Call call) {
    Tensor b = call.inputs["b"].with_rank(3);
    b.strides[0] = 0;
    call.inputs.assign("b", b);
    cpu::compute(call);
  });
  add("transposed-result", {layout}, "stores a square result transposed", "beta=0", [](Call call) {
    if (call.op.m == call.op.n)
      call.outputs.assign("c", call.outputs["c"].with_rank(3).swap_axes(1, 2));
    cpu::compute(call);
  });
  add("vector-ignores-stride", {layout, non_finite},
      "with one row, reads b as if it had no padding", "trans_b=false", [](Call call) {
        Tensor b = call.inputs["b"];
        if (call.op.m == 1) b.strides = contiguous_strides(b.shape);
        call.inputs.assign("b", b);
        cpu::compute(call);
      });
  add("reads-c", {non_finite}, "multiplies what c held by a beta of 0", "", [](const Call& call) {
    const std::vector<double> before = read_values(call.outputs["c"]);
    compute_then(call, "c", [&](Index i, double c) { return c + (0 * before[i]); });
  });
  add("rare-element", {direction, layout}, "flips the sign of one element in 10,000", "",
      [](const Call& call) {
        compute_then(call, "c", [](Index i, double c) { return i % 10000 == 9999 ? -c : c; });
      });
  add("race", {nondeterminism}, "now and then loses one slice of a split k", "stateful=true",
      [strikes = now_and_then()](const Call& call) {
        with_terms(call, call.op.k > 64 && strikes() ? 32 : 0, call.op.k);
      });
  add("scratch-in-a", {input_modified}, "uses a's first element as a counter when k > 256", "",
      [](const Call& call) {
        cpu::compute(call);
        if (call.op.k > 256)
          rewrite(call.inputs["a"], [](Index i, double a) { return i == 0 ? 3 : a; });
      });
  add("throws", {crash}, "fails to launch when n passes 4096", "", [](const Call& call) {
    if (call.op.n > 4096) throw std::runtime_error("invalid configuration argument");
    cpu::compute(call);
  });
}

void add_of_scales(const Adder<Gemm>& add) {
  add("scale-twice", {scale}, "applies b_scale twice", "path=fp8", [](Call call) {
    edit(call.inputs, "b_scale", [](Index, double s) { return s * s; });
    cpu::compute(call);
  });
  add("block-scale-twice", {scale}, "applies each block's a_scale twice", "path=fp8 scaling=block",
      [](Call call) {
        edit(call.inputs, "a_scale", [](Index, double s) { return s * s; });
        cpu::compute(call);
      });
  add("slice-local-scales", {offset},
      "under split-K, counts blocks of scales from each slice's start", "path=fp8 scaling=block",
      [](Call call) {
        const std::vector<double> scales = read_values(call.inputs["a_scale"]);
        const Index blocks = call.inputs["a_scale"].shape.back();
        edit(call.inputs, "a_scale", [&](Index i, double) {
          return scales[i - (i % blocks) + (i % blocks % ceil_div(blocks, 2))];
        });
        cpu::compute(call);
      });
  add("first-column-scale", {offset}, "takes each 16 columns' scale from the first of them",
      "path=fp8 scaling=row", [](Call call) {
        const std::vector<double> scales = read_values(call.inputs["b_scale"]);
        edit(call.inputs, "b_scale",
             [&](Index i, double) { return scales[i - (i % call.op.n % 16)]; });
        cpu::compute(call);
      });
  add("scale-exponents", {scale}, "keeps only the exponents of its fp32 scales",
      "path=fp8 scaling=block", [](Call call) {
        for (const char* name : {"a_scale", "b_scale"})
          edit(call.inputs, name,
               [](Index, double s) { return in(DType::e8m0, s, Rounding::toward_zero); });
        cpu::compute(call);
      });
  add("e8m0-bias", {scale}, "takes the bias of e8m0 to be 128", "path=fp4 scaling=mx",
      [](Call call) {
        edit(call.inputs, "b_scale", [](Index, double s) { return s / 2; });
        cpu::compute(call);
      });
  add("swapped-halves", {layout}, "reads a's two FP4 codes in the wrong order",
      "path=fp4 scaling=nvfp4", [](Call call) {
        edit(call.inputs, "a",
             [](Index, double byte) { return std::floor(byte / 16) + (16 * std::fmod(byte, 16)); });
        cpu::compute(call);
      });
  add("alpha-on-bias", {scale}, "multiplies the bias by alpha too", "", [](Call call) {
    edit(call.inputs, "bias", [&](Index, double bias) { return bias * call.op.alpha; });
    cpu::compute(call);
  });
  add("beta-is-one", {scale}, "takes any beta but 0 for 1", "", [](Call call) {
    if (call.op.beta != 0) call.op.beta = 1;
    cpu::compute(call);
  });
  add("slight-gain", {scale}, "is 0.1% too large", "alpha=1 beta=0 bias=false path=bf16,fp16,fp32",
      [](const Call& call) { compute_then(call, "c", [](Index, double c) { return c * 1.001; }); });
}

void add_numeric(const Adder<Gemm>& add) {
  add("tf32", {precision}, "declares fp32 and multiplies in tf32", "path=fp32", [](Call call) {
    call.machine.operand = {DType::tf32};
    cpu::compute(call);
  });
  add("cut-tf32", {precision, rounding}, "cuts its operands to tf32 instead of rounding them",
      "path=tf32", [](Call call) {
        call.machine.operand = {DType::tf32, Rounding::toward_zero};
        cpu::compute(call);
      });
  add("bf16-operands", {precision}, "multiplies fp16 in bf16", "path=fp16", [](Call call) {
    call.machine.operand = {DType::bf16};
    cpu::compute(call);
  });
  add("bf16-result", {precision}, "passes an fp32 result through bf16", "path=bf16 out_dtype=fp32",
      [](const Call& call) {
        compute_then(call, "c", [](Index, double c) { return in(DType::bf16, c); });
      });
  add("fp16-sums", {precision}, "keeps its running sums in fp16", "path=fp16",
      [](const Call& call) {
        by_slices(call, [](Index k) { return slices_of(k, 16); }, {DType::fp16});
      });
  add("bf16-split-k", {precision}, "adds the halves of a long k in bf16", "path=bf16",
      [](const Call& call) {
        by_slices(call, [](Index k) { return slices_of(k, ceil_div(k, 2)); },
                  {call.op.k > 512 ? DType::bf16 : DType::fp32});
      });
  add("never-promoted", {precision}, "never moves its FP8 sums out of the tensor core", "path=fp8",
      [](const Call& call) {
        by_slices(call, [](Index k) { return slices_of(k, 32); },
                  {DType::tf32, Rounding::toward_zero});
      });
  add("narrow-edge", {precision, tail}, "keeps the sums of the last n % 32 columns in bf16", "",
      narrow_edge);
  add("truncated", {rounding}, "rounds its result toward zero", "path=bf16,fp16 out_dtype=none",
      [](const Call& call) { compute_then(call, "c", unchanged, Rounding::toward_zero); });
}

}  // namespace

void add_gemm(Specimens& list) {
  for (const auto add : {add_structural, add_of_scales, add_numeric}) add(Adder<Gemm>(list));
}

}  // namespace opdiff::faulty
