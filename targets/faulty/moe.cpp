#include <opdiff/targets/faulty/faults.h>

#include <algorithm>
#include <cmath>

namespace opdiff::faulty {
namespace {

void add_route(const Adder<MoeRoute>& add) {
  using Call = cpu::Call<MoeRoute>;
  const std::string ungrouped = "groups=1 top_groups=none group_score=max out_dtype=none ";
  add("zero-for-excluded", {mask},
      "picks from excluded groups once all scores are negative, as a mask of 0 does",
      "bias=true groups=4 top_groups=2 scoring=sigmoid", [](Call call) {
        const bool is_negative = std::ranges::max(cpu::load(call.inputs["bias"])) < -1;
        if (is_negative) call.op.top_groups.reset();
        cpu::compute(call);
      });
  add("bf16-scores", {precision}, "picks by scores in bf16",
      ungrouped + "scoring=sigmoid bias=false path=bf16", [](Call call) {
        edit(call.inputs, "logits", [](Index, double x) {
          return -std::log((1 / static_cast<double>(in(DType::bf16, 1 / (1 + std::exp(-x))))) - 1);
        });
        cpu::compute(call);
      });
  add("not-renormalised", {formula, scale}, "never renormalises", ungrouped, [](Call call) {
    call.op.renormalize = false;
    cpu::compute(call);
  });
  add("bias-ignored", {formula}, "picks without the bias", ungrouped, [](Call call) {
    call.op.bias = false;
    cpu::compute(call);
  });
  add("group-maximum", {formula, mask}, "ranks groups by their best score alone",
      "groups=4 top_groups=2 group_score=top2", [](Call call) {
        call.op.group_score = MoeRoute::GroupScore::max;
        cpu::compute(call);
      });
  add("scale-twice", {scale}, "applies the scale twice", ungrouped, [](Call call) {
    call.op.scale *= call.op.scale;
    cpu::compute(call);
  });
  add("8-bit-ids", {offset, layout}, "holds ids in 8 bits", ungrouped, [](const Call& call) {
    cpu::compute(call);
    rewrite(call.outputs["ids"], [](Index, double id) { return std::fmod(id, 256); });
  });
}

void add_dispatch(const Adder<MoeDispatch>& add) {
  using Call = cpu::Call<MoeDispatch>;
  add("unrouted-to-first", {mask}, "sends unrouted slots to expert 0", "", [](Call call) {
    edit(call.inputs, "ids", [](Index, double id) { return std::max(id, 0.0); });
    cpu::compute(call);
  });
  add("half-alignment", {offset}, "aligns experts to 64 rows", "expert_alignment=128",
      [](Call call) {
        call.op.expert_alignment = 64;
        cpu::compute(call);
      });
  add("stale-padding", {unwritten}, "does not clear the padding", "padding=zero", [](Call call) {
    call.op.padding = Padding::any;
    cpu::compute(call);
  });
  add("unstable", {layout}, "reorders an expert's tokens", "stable=true", [](Call call) {
    call.op.stable = false;
    cpu::compute(call);
  });
  add("padded-counts", {layout, formula, offset}, "counts the padding too", "expert_alignment=16",
      [](const Call& call) {
        cpu::compute(call);
        rewrite(call.outputs["counts"],
                [](Index, double count) { return std::ceil(count / 16) * 16; });
      });
  add("short-copy", {tail}, "copies whole vectors of 8 alone", "padding=zero", [](Call call) {
    const Index n = call.op.n;
    edit(call.inputs, "x", [&](Index i, double x) { return n > 8 && i % n >= n / 8 * 8 ? 0 : x; });
    call.inputs.assign("x", converted(call.inputs["x"], call.path.storage));
    cpu::compute(call);
  });
}

void add_combine(const Adder<MoeCombine>& add) {
  using Call = cpu::Call<MoeCombine>;
  const auto with_input =
      [](const char* name, const std::function<double(const MoeCombine&, Index, double)>& change) {
        return [=](Call call) {
          edit(call.inputs, name, [&](Index i, double value) { return change(call.op, i, value); });
          cpu::compute(call);
        };
      };
  add("scale-twice", {scale}, "folds the scale into the weights, and applies it again", "",
      with_input("weights", [](auto& op, Index, double w) { return w * op.scale; }));
  add("weights-twice", {scale}, "applies each weight twice", "",
      with_input("weights", [](auto&, Index, double w) { return w * w; }));
  add("unweighted-part", {scale, formula}, "adds a part of each row without its weight", "",
      with_input("weights", [](auto&, Index, double w) { return w + 0.05; }));
  add("minus-one", {mask, out_of_bounds}, "takes -1 for the last row", "",
      with_input("rows", [](auto& op, Index, double row) { return row < 0 ? op.slots - 1 : row; }));
  add("row-zero", {layout, offset}, "takes row 0 for unrouted", "",
      with_input("rows", [](auto&, Index, double row) { return row == 0 ? -1 : row; }));
  add("eight-slots", {tail}, "stops after eight slots", "",
      with_input("weights", [](auto& op, Index i, double w) { return i % op.top_k < 8 ? w : 0; }));
  add("bf16-weights", {precision}, "holds fp32 weights in bf16", "path=fp32 weight_dtype=none",
      with_input("weights", [](auto&, Index, double w) { return in(DType::bf16, w); }));
  add("race", {nondeterminism}, "now and then reads a staged row that was already replaced",
      "stateful=true", [strikes = now_and_then()](Call call) {
        const std::vector<double> rows = read_values(call.inputs["rows"]);
        if (call.op.tokens > 16 && strikes())
          edit(call.inputs, "rows", [&](Index i, double row) { return i == 16 ? rows[0] : row; });
        cpu::compute(call);
      });
}

}  // namespace

void add_moe(Specimens& list) {
  add_route(Adder<MoeRoute>(list));
  add_dispatch(Adder<MoeDispatch>(list));
  add_combine(Adder<MoeCombine>(list));
}

}  // namespace opdiff::faulty
