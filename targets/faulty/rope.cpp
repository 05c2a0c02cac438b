#include <opdiff/targets/faulty/faults.h>

#include <opdiff/targets/variants/rotary.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Rope>;

/// Runs the kernel on changed positions, kept within the tables.
void with_positions(Call call, const Change& change) {
  edit(call.inputs, "positions", [&](Index i, double position) {
    return std::min(change(i, position), static_cast<double>(call.op.max_position));
  });
  cpu::compute(call);
}

void with_angles(const Call& call, const std::function<float(float position, Index pair)>& angle,
                 float amplitude = 1) {
  rotary(call, [&](float position, Index pair) {
    const float own = angle(position, pair);
    return std::pair(amplitude * std::cos(own), amplitude * std::sin(own));
  });
}

void add_structural(const Adder<Rope>& add) {
  add("other-pairing", {pairing}, "pairs half for interleaved, and the reverse", "", [](Call call) {
    call.op.pairing = other(call.op.pairing);
    cpu::compute(call);
  });
  add("always-interleaved", {pairing}, "pairs neighbours, whatever it is told", "", [](Call call) {
    call.op.pairing = Pairing::interleaved;
    cpu::compute(call);
  });
  add("whole-head", {pairing}, "rotates all channels, past rotary_dim",
      "table=false rotary_dim=none,6,32", [](Call call) {
        call.op.rotary_dim.reset();
        cpu::compute(call);
      });
  add("backwards", {direction}, "turns by the negative angle", "", [](Call call) {
    edit(call.inputs, "sin", [](Index, double sin) { return -sin; });
    with_positions(call,
                   [&](Index, double position) { return call.op.table ? position : -position; });
  });
  add("next-position", {offset}, "counts positions from 1", "",
      [](const Call& call) { with_positions(call, [](Index, double p) { return p + 1; }); });
  add("token-index", {offset}, "takes a token's index for its position", "",
      [](const Call& call) { with_positions(call, [](Index i, double) { return i; }); });
  add("position-wraps", {offset}, "keeps positions in 16 bits", "", [](const Call& call) {
    with_positions(call, [](Index, double p) { return std::fmod(p, 65536); });
  });
  add("late-tokens", {offset}, "is one position behind from token 2048 on", "",
      [](const Call& call) {
        with_positions(call, [](Index i, double p) { return i < 2048 ? p : std::max(p - 1, 0.0); });
      });
  add("one-token", {unwritten}, "with a single token, computes the first head alone",
      "inplace=false", [](Call call) {
        for (const char* name : {"x", "y"}) {
          Tensors& side = *name == 'x' ? call.inputs : call.outputs;
          if (call.op.tokens == 1) side.assign(name, side[name].slice(1, 0, 1));
        }
        cpu::compute(call);
      });
  add("padded-columns", {out_of_bounds}, "stores up to the next power of two of channels", "",
      [](const Call& call) {
        cpu::compute(call);
        const auto extra =
            static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(call.op.dim))) - call.op.dim;
        clear(call.outputs["y"][call.op.tokens - 1][call.op.heads - 1].slice(
            0, call.op.dim, std::min<Index>(extra, 64)));
      });
  add("rest-not-copied", {unwritten}, "leaves the channels past rotary_dim out of y",
      "inplace=false kv_heads=none", [](Call call) {
        const Tensor y = call.outputs["y"];
        call.outputs.assign("y", Tensor::empty(y.dtype, y.shape));
        cpu::compute(call);
        copy_elements(call.outputs["y"].slice(2, 0, 2 * call.op.pairs()),
                      y.slice(2, 0, 2 * call.op.pairs()));
      });
  add("clobbers-input", {input_modified}, "rotates x in place, then copies it", "inplace=false",
      [](const Call& call) {
        cpu::compute(call);
        copy_elements(call.outputs["y"], call.inputs["x"]);
      });
}

void add_of_angles(const Adder<Rope>& add) {
  add("default-base", {formula}, "ignores the base", "table=false", [](Call call) {
    call.op.base = 10000;
    cpu::compute(call);
  });
  add("exponent-over-dim", {formula}, "spreads the frequencies over dim, not rotary_dim",
      "table=false", [](const Call& call) {
        Rope whole = call.op;
        whole.rotary_dim.reset();
        with_angles(
            call, [&](float position, Index pair) { return position * frequency_of(whole, pair); });
      });
  add("yarn-factor-twice", {scale}, "multiplies a given attention factor by YaRN's own",
      "table=false scaling=yarn attention_factor=0.9 path=fp32,bf16", [](Call call) {
        call.op.attention_factor =
            call.op.attention_factor.value_or(1) * (1 + 0.1 * std::log(call.op.factor));
        cpu::compute(call);
      });
  add("yarn-scales-base", {formula}, "multiplies the base by the factor, in place of YaRN's blend",
      "table=false scaling=yarn", [](const Call& call) {
        Rope stretched = call.op;
        stretched.base *= stretched.factor;
        with_angles(
            call,
            [&](float position, Index pair) { return position * frequency_of(stretched, pair); },
            static_cast<float>(1 + (0.1 * std::log(call.op.factor))));
      });
  add("yarn-truncates", {formula}, "rounds the ends of YaRN's ramp when told not to",
      "table=false scaling=yarn truncate=false", [](Call call) {
        call.op.truncate = true;
        cpu::compute(call);
      });
  add("llama3-ignored", {formula}, "leaves the frequencies unscaled", "table=false scaling=llama3",
      [](Call call) {
        call.op.scaling = Rope::Scaling::none;
        cpu::compute(call);
      });
  add("bf16-positions", {precision}, "holds positions in bf16", "", [](const Call& call) {
    with_positions(call, [](Index, double p) { return in(DType::bf16, p); });
  });
  add("16-bit-angles", {precision}, "rounds each angle to 11 bits", "table=false",
      [](const Call& call) {
        with_angles(call, [&](float position, Index pair) {
          return in(DType::tf32, position * frequency_of(call.op, pair));
        });
      });
  add("coarse-reduction", {precision}, "reduces angles by a short 2 pi, as fast sines do",
      "table=false path=fp32", [](const Call& call) {
        with_angles(call, [&](float position, Index pair) {
          return std::fmod(position * frequency_of(call.op, pair), 6.28320F);
        });
      });
  add("bf16-tables", {precision}, "holds cosines and sines in bf16", "table=true path=fp32",
      [](Call call) {
        for (const char* name : {"cos", "sin"})
          call.inputs.assign(name, converted(call.inputs[name], DType::bf16));
        cpu::compute(call);
      });
  add("stale-scaling", {nondeterminism}, "keeps its frequencies stretched after a long call",
      "table=false stateful=true", [longest = std::make_shared<Index>()](Call call) {
        if (*longest > 4096) call.op.base *= 1.5;
        *longest = std::max(*longest, call.op.tokens);
        cpu::compute(call);
      });
}

}  // namespace

void add_rope(Specimens& list) {
  add_structural(Adder<Rope>(list));
  add_of_angles(Adder<Rope>(list));
}

}  // namespace opdiff::faulty
