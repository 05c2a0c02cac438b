#include <opdiff/targets/faulty/faults.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace opdiff::faulty {
namespace {

using Call = cpu::Call<Quantize>;

/// Keeps the kernel's scales, and makes each code anew from its quotient.
void recode(const Call& call, const std::function<double(double)>& code) {
  cpu::compute(call);
  const cpu::Floats x = cpu::load(call.inputs["x"]);
  const cpu::Floats scales =
      cpu::load(call.op.static_scale ? call.inputs["scale"] : call.outputs["scales"]);
  const Shape block = call.op.block();
  const Index across = call.op.grid()[1];
  std::vector<double> codes(x.size());
  for (Index i = 0; i < std::ssize(x); ++i)
    codes[i] =
        code(x[i] / scales[(i / call.op.n / block[0] * across) + (i % call.op.n / block[1])]);
  const Tensor unpacked = make_tensor(call.op.code_dtype(), call.inputs["x"].shape, codes);
  copy_elements(unpacked.dtype == DType::e2m1 ? pack_fp4(unpacked, 1) : unpacked,
                call.outputs["codes"]);
}

/// Finds the maxima among the elements that `counts` picks, and then quantises them all.
void with_maxima_of(const Call& call, const std::function<bool(Index)>& counts) {
  Call partial = call;
  edit(partial.inputs, "x", [&](Index i, double x) { return counts(i) ? x : 0; });
  cpu::compute(partial);
  const Tensor scales = copy_of(call.outputs["scales"]);
  cpu::compute(call);
  copy_elements(scales, call.outputs["scales"]);
}

void add_of_codes(const Adder<Quantize>& add) {
  const std::string plain =
      "scale_format=fp32 scale_rounding=none max_code=none static_scale=false ";
  const auto rounded_by = [](Rounding mode) {
    return [=](const Call& call) {
      recode(call, [&](double q) {
        return round_value({call.op.code_dtype(), mode, Overflow::saturate}, q);
      });
    };
  };
  add("ties-away", {rounding}, "rounds FP4 ties away from zero", plain + "format=e2m1 scaling=mx",
      rounded_by(Rounding::ties_away));
  add("truncated", {rounding}, "rounds its codes toward zero", plain + "format=none scaling=row",
      rounded_by(Rounding::toward_zero));
  add("no-saturation", {non_finite}, "lets a code overflow", plain + "format=none scaling=mx",
      [](const Call& call) { recode(call, std::identity()); });
  add("bf16-quotient", {precision}, "rounds each quotient to bf16 first",
      plain + "format=none scaling=row path=bf16", [](const Call& call) {
        recode(call, [](double q) { return std::clamp<double>(in(DType::bf16, q), -448, 448); });
      });
  add("flushed-codes", {rounding, precision}, "flushes subnormal codes to 0",
      plain + "format=none scaling=tensor", [](const Call& call) {
        recode(call, [](double q) {
          return std::abs(q) < 0x1p-6 ? 0 : std::clamp<double>(q, -448, 448);
        });
      });
  add("swapped-halves", {layout}, "packs the first FP4 code into the high half",
      plain + "format=none scaling=nvfp4", [](const Call& call) {
        cpu::compute(call);
        rewrite(call.outputs["codes"], [](Index, double byte) {
          return std::floor(byte / 16) + (16 * std::fmod(byte, 16));
        });
      });
  add("small-mx-scale", {scale, rounding}, "takes the binade of amax / 6 for the MXFP4 scale",
      plain + "format=e2m1 scaling=mx amax_floor=0", [](Call call) {
        call.op.scale_rounding = Quantize::ScaleRounding::up;
        cpu::compute(call);
        rewrite(call.outputs["scales"], [](Index, double s) { return s / 2; });
      });
  add("scale-rounded-up", {rounding}, "rounds MX scales up where the floor is declared",
      plain + "format=none scaling=mx", [](Call call) {
        call.op.scale_rounding = Quantize::ScaleRounding::up;
        cpu::compute(call);
      });
  add("first-tile-maximum", {tail}, "takes the maximum of the first 8192 elements",
      plain + "format=none scaling=tensor",
      [](const Call& call) { with_maxima_of(call, [](Index i) { return i < 8192; }); });
  add("signed-maximum", {scale}, "takes the maximum, not the largest magnitude",
      plain + "format=none scaling=row", [](const Call& call) {
        const cpu::Floats x = cpu::load(call.inputs["x"]);
        with_maxima_of(call, [&](Index i) { return x[i] > 0; });
      });
  add("reciprocal-scales", {scale}, "returns the factors that it multiplied by",
      plain + "format=none scaling=block", [](const Call& call) {
        compute_then(call, "scales", [](Index, double s) { return 1 / s; });
      });
  add("fnuz-as-fn", {scale}, "scales e4m3fnuz to 448, and saturates",
      plain + "format=e4m3fnuz scaling=row", [](const Call& call) {
        compute_then(call, "scales", [](Index, double s) { return s * 240 / 448; });
      });
  add("transposed-scales", {layout}, "stores its scales MN-major",
      plain + "format=none scaling=block block_rows=1 block_size=32", [](Call call) {
        Tensor scales = call.outputs["scales"];
        scales.strides = {1, scales.shape[0]};
        call.outputs.assign("scales", scales);
        cpu::compute(call);
      });
}

void add_of_layouts(const Adder<ScaleLayout>& add) {
  using Move = cpu::Call<ScaleLayout>;
  const std::string swizzled =
      "path=fp32 inverse=false row_alignment=none layout=swizzled scale_dtype=e4m3fn padding=zero";
  const std::string transposed =
      "path=fp32 inverse=false layout=mn_major scale_dtype=none padding=zero ";
  add("backwards", {direction}, "undoes the swizzle instead of applying it", swizzled,
      [](Move call) {
        const Tensor padded = Tensor::empty(call.op.plain_dtype(), call.op.padded());
        clear(padded);
        copy_elements(call.inputs["scales"],
                      padded.slice(0, 0, call.op.rows).slice(1, 0, call.op.blocks));
        call.op.inverse = true;
        call.op.rows = padded.shape[0];
        call.op.blocks = padded.shape[1];
        call.inputs.assign("scales", padded);
        cpu::compute(call);
      });
  add("unwritten-padding", {unwritten}, "leaves the padding as it was", swizzled, [](Move call) {
    call.op.padding = Padding::any;
    cpu::compute(call);
  });
  add("padded-with-ones", {layout}, "fills the padding with 1", swizzled, [](const Move& call) {
    cpu::compute(call);
    rewrite(call.outputs["out"], [](Index, double s) { return s == 0 ? 1 : s; });
  });
  add("unaligned-stride", {layout}, "strides by rows, not by rows rounded up",
      transposed + "row_alignment=32", [](const Move& call) {
        clear(call.outputs["out"]);
        Tensor tight = call.outputs["out"].slice(1, 0, call.op.rows);
        tight.strides[0] = call.op.rows;
        copy_elements(call.inputs["scales"].swap_axes(0, 1), tight);
      });
  add("mantissa-bits", {layout}, "packs without masking, so that mantissas reach the next byte",
      "path=fp32 inverse=false layout=packed_ue8m0 scale_dtype=none scale_format=fp32",
      [](const Move& call) {
        cpu::compute(call);
        const Tensor& out = call.outputs["out"];
        const cpu::Floats scales = cpu::load(call.inputs["scales"]);
        for (Index i = 0; i < std::ssize(scales); ++i) {
          const Index block = i % call.op.blocks;
          if (block % 4 == 1)
            *out[block / 4][i / call.op.blocks].as<std::uint32_t>() |=
                std::bit_cast<std::uint32_t>(scales[i]) >> 15;
        }
      });
}

}  // namespace

void add_quantize(Specimens& list) {
  add_of_codes(Adder<Quantize>(list));
  add_of_layouts(Adder<ScaleLayout>(list));
}

}  // namespace opdiff::faulty
