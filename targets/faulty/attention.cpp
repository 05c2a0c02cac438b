#include <opdiff/targets/faulty/faults.h>

#include <opdiff/targets/variants/flash.h>

#include <algorithm>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Attention>;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

auto with(const FlashSteps& steps) {
  return [=](const Call& call) { flash(call, steps); };
}

void head_modulo(Call call) {
  std::vector<Index> heads(call.op.heads);
  for (Index head = 0; head < call.op.heads; ++head) heads[head] = head % call.op.kv_heads();
  for (const char* name : {"k", "v"}) call.inputs.assign(name, take(heads, call.inputs[name], 1));
  cpu::compute(call);
}

/// Finds each row of q by an offset of 32 bits.
void wrapping_offset(Call call) {
  const Tensor q = call.inputs["q"];
  const Tensor gathered = Tensor::empty(q.dtype, q.shape);
  for (Index batch = 0; batch < q.shape[0]; ++batch) {
    Tensor own = q[0];
    own.data +=
        static_cast<std::int32_t>(batch * q.strides[0]) * static_cast<Index>(size_of(q.dtype));
    copy_elements(own, gathered[batch]);
  }
  call.inputs.assign("q", gathered);
  cpu::compute(call);
}

void add_of_masks(const Adder<Attention>& add) {
  add("top-left", {mask}, "aligns every causal mask to the top left", "", [](Call call) {
    if (call.op.causal == Causal::bottom_right) call.op.causal = Causal::top_left;
    cpu::compute(call);
  });
  add("wide-window", {mask}, "sees one key more than the window", "", [](Call call) {
    if (call.op.window) ++*call.op.window;
    cpu::compute(call);
  });
  add("decode-no-window", {mask}, "with one query, ignores the window",
      "causal=bottom_right window=5", [](Call call) {
        if (call.op.q_len == 1) call.op.window.reset();
        cpu::compute(call);
      });
  add("no-diagonal", {mask}, "hides a query's own key", "",
      with({.score = [](const Attention& a, float s, Index behind, Index key) {
        return a.causal != Causal::none && behind == 0 ? minus_infinity
                                                       : usual_score(a, s, behind, key);
      }}));
  add("tile-corner", {mask}, "sees one key ahead at the edge of each tile of 64", "",
      with({.score = [](const Attention& a, float s, Index behind, Index key) {
        return usual_score(a, s, behind == -1 && key % 64 == 0 ? 0 : behind, key);
      }}));
  add("late-keys", {mask, tail}, "drops the last partial tile of more than 2048 keys", "",
      with({.score = [](const Attention& a, float s, Index behind, Index key) {
        return a.kv_len > 2048 && key >= a.kv_len / 64 * 64 ? minus_infinity
                                                            : usual_score(a, s, behind, key);
      }}));
  add("finite-mask", {mask}, "masks with -30", "",
      with({.score = [](const Attention& a, float s, Index behind, Index key) {
        return std::max(usual_score(a, s, behind, key), std::min(s, -30.0F));
      }}));
  add("cap-after-mask", {mask}, "caps its masked scores too", "softcap=5,30",
      with({.score = [](const Attention& a, float s, Index behind, Index key) {
        return std::max(usual_score(a, s, behind, key),
                        -static_cast<float>(a.softcap.value_or(1e30)));
      }}));
  add("empty-row-nan", {non_finite}, "divides by 0 for a query that sees no key",
      "causal=bottom_right lse=true", [](const Call& call) {
        cpu::compute(call);
        const std::vector<double> lse = read_values(call.outputs["lse"]);
        rewrite(call.outputs["out"], [&](Index i, double out) {
          return std::isinf(lse[i / call.op.dim]) ? std::nan("") : out;
        });
      });
}

void add_of_addresses(const Adder<Attention>& add) {
  add("head-modulo", {layout}, "gives head h the KV head h % kv_heads", "", head_modulo);
  add("first-batch-values", {layout}, "reads every sequence's values from the first", "",
      [](Call call) {
        Tensor v = call.inputs["v"];
        v.strides[0] = 0;
        call.inputs.assign("v", v);
        cpu::compute(call);
      });
  add("32-bit-offset", {offset}, "forms a batch's offset in 32 bits", "", wrapping_offset);
  add("whole-last-page", {non_finite}, "multiplies the unused slots of a last page by 0",
      "page_size=16", [](const Call& call) {
        const double slot = value_at(
            call.inputs["v"],
            {static_cast<Index>(value_at(
                 call.inputs["block_table"],
                 {0, (static_cast<Index>(value_at(call.inputs["kv_lens"], {0})) - 1) / 16})),
             0, 15, 0});
        compute_then(call, "out",
                     [&](Index i, double out) { return i == 0 ? out + (0 * slot) : out; });
      });
  add("short-pages", {offset, layout, mask}, "takes a page to hold whole tiles of 32 keys alone",
      "page_size=48", [](Call call) {
        for (const char* name : {"k", "v"})
          call.inputs.assign(name, call.inputs[name].slice(2, 0, 32));
        edit(call.inputs, "kv_lens", [&](Index, double length) {
          return std::min(length, static_cast<double>(32 * call.op.pages_each()));
        });
        cpu::compute(call);
      });
  add("sorted-pages", {layout, offset, mask}, "takes a sequence's full pages in rising order",
      "page_size=16", [](Call call) {
        std::vector<double> table = read_values(call.inputs["block_table"]);
        std::sort(table.begin(),
                  table.begin() + (static_cast<Index>(value_at(call.inputs["kv_lens"], {0})) / 16));
        edit(call.inputs, "block_table", [&](Index i, double) { return table[i]; });
        cpu::compute(call);
      });
  add("empty-sequence-lse", {unwritten}, "writes the LSE of a sequence with no keys elsewhere",
      "varlen=true lse=true", [](const Call& call) {
        const Tensor kept = copy_of(call.outputs["lse"]);
        cpu::compute(call);
        const std::vector<double> lse = read_values(call.outputs["lse"]);
        for (Index i = 0; i < std::ssize(lse); ++i) {
          if (std::isinf(lse[i]))
            copy_elements(kept[i / call.op.q_len][i % call.op.q_len],
                          call.outputs["lse"][i / call.op.q_len][i % call.op.q_len]);
        }
      });
  add("lse-spill", {out_of_bounds, offset, layout},
      "lets a partial tile's LSE spill into the next sequence", "varlen=true lse=true",
      [](const Call& call) {
        cpu::compute(call);
        const auto end = static_cast<Index>(value_at(call.inputs["cu_seqlens_q"], {1}));
        clear(call.outputs["lse"].slice(1, end, std::min(-end & 15, call.op.q_len - end)));
      });
}

void add_of_scales(const Adder<Attention>& add) {
  add("default-scale", {scale}, "ignores the scale it is given", "", [](Call call) {
    call.op.scale.reset();
    cpu::compute(call);
  });
  add("padded-scale", {scale}, "takes its scale from dim rounded up to 32", "scale=none",
      [](Call call) {
        call.op.scale = 1 / std::sqrt(ceil_div(call.op.dim, 32) * 32);
        cpu::compute(call);
      });
  add("exp2-unscaled", {scale}, "takes powers of 2 for powers of e", "lse=false",
      with({.exp = [](float x) { return std::exp2(x); }}));
  add("kv-scales-ignored", {scale}, "accepts k_scale and v_scale, and uses neither",
      "path=bf16,fp16 kv_dtype=e4m3fn scaling=tensor", [](Call call) {
        for (const char* name : {"k_scale", "v_scale"})
          edit(call.inputs, name, [](Index, double) { return 1; });
        cpu::compute(call);
      });
  add("sink-per-split", {scale}, "counts the sink once in each split", "sinks=true",
      with({.tile = 16, .splits = 2, .sink_in_each_split = true}));
  add("sink-per-long-split", {scale}, "does so with splits of 2048 keys",
      "sinks=true path=bf16,fp16", [](const Call& call) {
        flash(call, {.tile = 2048, .splits = 64, .sink_in_each_split = true});
      });
  add("lse-base-2", {scale}, "gives the LSE in base 2", "lse=true", [](Call call) {
    call.op.lse_base = Attention::LogBase::two;
    cpu::compute(call);
  });
  add("no-softcap", {formula}, "ignores the softcap", "softcap=30", [](Call call) {
    call.op.softcap.reset();
    cpu::compute(call);
  });
  add("alibi-sign", {direction}, "adds ALiBi's bias", "alibi=true", [](Call call) {
    edit(call.inputs, "alibi_slopes", [](Index, double slope) { return -slope; });
    cpu::compute(call);
  });
  add("output-not-rescaled", {formula, scale}, "does not rescale its output when the maximum moves",
      "", with({.rescales_output = false}));
  add("maximum-from-zero", {non_finite, formula}, "starts its running maximum at 0", "",
      with({.first_maximum = 0}));
}

void add_numeric(const Adder<Attention>& add) {
  add("truncated", {rounding}, "rounds its result toward zero", "path=bf16,fp16 out_dtype=none",
      [](const Call& call) { compute_then(call, "out", unchanged, Rounding::toward_zero); });
  add("bf16-scores", {precision}, "holds its scores in bf16", "path=bf16",
      with({.of_scores = DType::bf16}));
  add("fp8-probabilities", {precision}, "holds its probabilities in e4m3fn", "path=bf16,fp16",
      with({.of_probabilities = DType::e4m3fn}));
  add("bf16-probabilities", {precision}, "holds its probabilities in bf16", "path=fp32",
      with({.of_probabilities = DType::bf16}));
  add("bf16-maximum", {precision}, "holds the last maximum in bf16", "path=fp16,fp32",
      with({.of_maximum = DType::bf16}));
  add("fp16-output", {precision}, "keeps its running output in fp16", "path=fp16",
      with({.tile = 4, .of_output = Conversion{DType::fp16}}));
  add("never-promoted", {precision}, "keeps its running FP8 output in the tensor core", "path=fp8",
      with({.tile = 8, .of_output = Conversion{DType::tf32, Rounding::toward_zero}}));
}

}  // namespace

void add_attention(Specimens& list) {
  for (const auto add : {add_of_masks, add_of_addresses, add_of_scales, add_numeric})
    add(Adder<Attention>(list));
  std::ranges::find(list, "attention-32-bit-offset", &Specimen::name)->kernel.takes_any_strides =
      true;
}

}  // namespace opdiff::faulty
