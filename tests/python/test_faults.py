"""Reported faults, as changes to kernels in plain PyTorch, and what opdiff says of each."""

import functools

import in_torch
import pytest
import torch
import torch.nn.functional as F

import opdiff

FAULTS = []


def fault(op, path, kind, words, **statement):
    def add(function):
        FAULTS.append(
            pytest.param(op, function, path, statement, kind, words, id=function.__name__)
        )
        return function

    return add


@fault("softmax", "bf16", "tail", "out of the sum")
def sum_stops_at_the_last_whole_vector(x):
    weights = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    whole = max(x.shape[1] // 8 * 8, 1)
    return (weights / weights[:, :whole].sum(-1, keepdim=True)).to(x.dtype)


@fault("softmax", "fp32", "formula", "times what it is")
def row_is_padded_with_zeros(x):
    return F.pad(x, (0, -x.shape[1] % 32)).softmax(-1)[:, : x.shape[1]]


@fault("softmax", "fp32", "non-finite", "NaN")
def maximum_is_not_subtracted(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


@fault("softmax", "bf16", "precision", "behaves as bf16-")
def exponentials_are_rounded(x):
    weights = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    return (weights.to(x.dtype) / weights.sum(-1, keepdim=True)).to(x.dtype)


@fault("layernorm", "bf16", "precision", "share a mean")
def variance_in_one_pass(x, weight, bias):
    x = x.float()
    mean = x.mean(-1, keepdim=True)
    variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    return ((x - mean) * (variance + 1e-5).rsqrt() * weight + bias).bfloat16()


@fault("layernorm", "bf16", "formula", "variance", where="n > 1")
def unbiased_variance(x, weight, bias):
    h = x.float() - x.float().mean(-1, keepdim=True)
    return (h * (h.var(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias).to(x.dtype)


@fault("rmsnorm", "bf16", "unexplained", "times its limit")
def eps_outside_the_root(x, weight):
    return (x / (x.float().square().mean(-1, keepdim=True).sqrt() + 1e-6) * weight).to(x.dtype)


@fault("rmsnorm", "bf16", "precision", "behaves as bf16-eager")
def factor_in_16_bits(x, weight):
    factor = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt().to(x.dtype)
    return (x.float() * factor * weight).to(x.dtype)


@fault("glu", "bf16", "formula", "ignores the limit", limit=7)
def limit_is_dropped(gate, up):
    return F.silu(gate) * up


@fault("glu", "bf16", "formula", "to up")
def operands_are_swapped(gate, up):
    return F.silu(up) * gate


@fault("glu", "bf16", "formula", "activation=gelu_tanh", activation="gelu")
def tanh_for_erf(gate, up):
    return F.gelu(gate, approximate="tanh") * up


@fault("gemm", "fp8", "offset", "takes a_scale from block of k", scaling="block")
def each_slice_of_k_reuses_the_first_scales(a, b, a_scale, b_scale):
    return in_torch.gemm(a, b, a_scale[:, torch.arange(len(b_scale)) % 2], b_scale, "block")


@fault("gemm", "fp8", "scale", "applies b_scale twice", scaling="block")
def block_scale_twice(a, b, a_scale, b_scale):
    return in_torch.gemm(a, b, a_scale, b_scale.square(), "block")


@fault("gemm", "fp8", "scale", "only the exponents of a_scale", scaling="block")
def only_the_exponents_of_scales(a, b, a_scale, b_scale):
    return in_torch.gemm(a, b, a_scale.log2().floor().exp2(), b_scale, "block")


@fault("gemm", "fp4", "non-finite", "", scaling="nvfp4")
def the_top_exponent_of_a_scale_is_infinity(a, b, a_scale, b_scale):
    wide = a_scale.float()
    return in_torch.gemm(a, b, wide.where(wide < 256, torch.inf), b_scale, "nvfp4")


@fault("gemm", "fp4", "unexplained", "", scaling="nvfp4")
def subnormal_scales_are_flushed(a, b, a_scale, b_scale):
    return in_torch.gemm(a, b, a_scale.float() * (a_scale.float() >= 2**-6), b_scale, "nvfp4")


@fault("gemm", "fp8", "non-finite", "", scaling="mx")
def scales_pass_through_fp16(a, b, a_scale, b_scale):
    return in_torch.gemm(a, b, a_scale.half(), b_scale.half(), "mx")


@fault("gemm", "fp4", "layout", "exact", scaling="mx")
def halves_of_a_byte_are_swapped(a, b, a_scale, b_scale):
    return in_torch.gemm(a << 4 | a >> 4, b, a_scale, b_scale, "mx")


@fault("gemm", "bf16", "layout", "exact", groups=5)
def empty_groups_are_skipped(a, b, group_sizes):
    return in_torch.gemm(a, b, group_sizes=group_sizes[group_sizes > 0])


@fault("attention", "bf16", "non-finite", "NaN", page_size=16)
def whole_last_page_is_loaded(q, k, v, kv_lens, block_table, scale):
    out = in_torch.attention(q, k, v, scale, kv_lens=kv_lens, block_table=block_table)
    last = block_table.gather(1, (kv_lens[:, None].long() - 1) // 16)[:, 0]
    return out + 0 * v[last].sum(2, keepdim=True)


@fault("attention", "bf16", "scale", "counts the sink 2 times", sinks=True)
def sink_twice(q, k, v, sinks, scale):
    return in_torch.attention(q, k, v, scale, sinks=sinks + 0.6931)


@fault("attention", "bf16", "scale", "base 2; declared", lse=True)
def lse_in_base_two(q, k, v, scale):
    return in_torch.attention(q, k, v, scale, lse=True, lse_base="2")


@fault("attention", "bf16", "scale", "v_scale is 4", kv_dtype="e4m3fn", scaling="tensor")
def v_scale_is_unused(q, k, v, k_scale, v_scale, scale):
    return in_torch.attention(q, k, v, scale, k_scale=k_scale)


@fault("attention", "bf16", "mask", "in sequence", varlen=True)
def sequences_see_each_other(q, k, v, cu_seqlens_q, cu_seqlens_k, scale):
    ends = {"cu_seqlens_q": cu_seqlens_q[[0, -1]], "cu_seqlens_k": cu_seqlens_k[[0, -1]]}
    return in_torch.attention(q, k, v, scale, **ends)


@fault("attention", "bf16", "formula", "ignores softcap", softcap=30)
def softcap_is_ignored(q, k, v, scale):
    return in_torch.attention(q, k, v, scale)


@fault("attention", "bf16", "unexplained", "times its limit", alibi=True)
def slopes_of_other_heads(q, k, v, alibi_slopes, scale):
    return in_torch.attention(q, k, v, scale, alibi_slopes=alibi_slopes.flip(0))


def rotated(x, positions, amplitude=1, factor=1):
    angles = positions[:, None] * 1e4 ** -(torch.arange(0, x.shape[2], 2) / x.shape[2]) / factor
    y = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones(1), angles)[:, None] * amplitude
    return torch.cat([y.real, y.imag], -1)


@fault("rope", "fp32", "formula", "ignores the scaling", pairing="half", scaling="llama3")
def scaling_has_no_effect(x, positions):
    return rotated(x, positions)


@fault(
    "rope",
    "fp32",
    "scale",
    "1.5 times",
    pairing="half",
    scaling="yarn",
    factor=1,
    attention_factor=1.5,
)
def attention_factor_twice(x, positions):
    return rotated(x, positions, 1.5**2)


def codes_of(x, scales):
    return (x / scales).nan_to_num().clamp(-448, 448).to(torch.float8_e4m3fn)


@fault("quantize", "bf16", "tail", "out of its maximum")
def maximum_of_the_first_tile(x):
    scale = x.flatten()[:8192].float().abs().amax()[None] / 448
    return codes_of(x, scale), scale


@fault("quantize", "bf16", "scale", "reciprocals", scaling="row")
def reciprocal_scales(x):
    codes, scales = in_torch.quantize(x, "e4m3fn", "row")
    return codes, 1 / scales


@fault("quantize", "bf16", "non-finite", "not finite", scaling="row")
def zero_rows_divide_by_zero(x):
    scales = x.float().abs().amax(1, keepdim=True) / 448
    return (x / scales).to(torch.float8_e4m3fn), scales


@fault("quantize", "bf16", "rounding", "ties away", format="e2m1", static_scale=True)
def fp4_ties_go_away_from_zero(x, scale):
    codes = torch.bucketize(
        (x / scale).abs(), torch.tensor([1, 3, 5, 7, 10, 14, 20]) / 4, right=True
    )
    codes = (codes + 8 * (x < 0)).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


@fault("quantize", "bf16", "rounding", "follows scale_rounding=up", scaling="mx", n=32)
def scale_is_rounded_up(x):
    scales = (x.float().abs().amax(1, keepdim=True).clamp(min=1e-30) / 448).log2().ceil().exp2()
    return codes_of(x, scales), scales.to(torch.float8_e8m0fnu)


@fault("scale_layout", "fp32", "direction", "from mn_major to K-major, not")
def converts_backwards(scales):
    padded = F.pad(scales, (0, 0, 0, -len(scales) % 4))
    return padded.view(padded.shape[::-1]).T.reshape(padded.shape[::-1])


@fault("scale_layout", "fp32", "layout", "the padding is not 0")
def padding_holds_ones(scales):
    return F.pad(scales, (0, 0, 0, -len(scales) % 4), value=1).T.contiguous()


@fault("scale_layout", "fp32", "layout", "conversion", layout="packed_ue8m0", scale_format="fp32")
def mantissas_pollute_their_neighbours(scales):
    bits = F.pad(scales, (0, -scales.shape[1] % 4, 0, -len(scales) % 4)).view(torch.int32)
    words = bits[:, ::4] >> 23 | bits[:, 1::4] >> 15 | bits[:, 2::4] >> 7 | bits[:, 3::4] << 1
    return words.T.contiguous()


GROUPED = {"scoring": "sigmoid", "groups": 4, "top_groups": 2}


@fault("moe_route", "bf16", "mask", "group", bias=True, **GROUPED)
def excluded_groups_score_zero(logits, bias):
    return in_torch.moe_route(logits, 2, bias=bias, excluded=0, **GROUPED)


@fault("moe_route", "bf16", "precision", "16 bits", scoring="sigmoid")
def choice_in_16_bits(logits):
    ids = logits.sigmoid().topk(2).indices
    return logits.float().sigmoid().gather(1, ids), ids


@fault("moe_route", "fp32", "unexplained", "weights", bias=True)
def bias_enters_the_weights(logits, bias):
    return tuple((logits.softmax(-1) + bias).topk(2))


@fault("moe_route", "fp32", "non-finite", "NaN")
def router_keeps_its_maximum(logits):
    ids = logits.topk(2).indices
    return (logits.exp() / logits.exp().sum(1, keepdim=True)).gather(1, ids), ids


@fault("moe_dispatch", "bf16", "offset", "offsets[1] is 256", expert_alignment=128)
def full_tiles_get_one_more(x, ids):
    y, rows, _, counts = in_torch.moe_dispatch(x, ids, 8, 128)
    return y, rows, F.pad(((counts // 128 + 1) * 128 * (counts > 0)).cumsum(0), (1, 0)), counts


@fault("moe_dispatch", "bf16", "mask", "unrouted slots are counted")
def unrouted_slots_go_to_expert_zero(x, ids):
    return in_torch.moe_dispatch(x, ids.clamp(min=0), 8)


@fault("moe_dispatch", "bf16", "offset", "expert_alignment=128", expert_alignment=128)
def experts_are_aligned_to_64(x, ids):
    y, *rest = in_torch.moe_dispatch(x, ids, 8, 64)
    return F.pad(y, (0, 0, 0, 8 * 64)), *rest


@fault("moe_combine", "bf16", "scale", "applies the scale twice", scale=2.5)
def routed_scale_twice(x, rows, weights):
    return in_torch.moe_combine(x, rows, weights * 2.5, 2.5)


@fault("moe_combine", "bf16", "scale", "applies each weight twice")
def weights_twice(x, rows, weights):
    return in_torch.moe_combine(x, rows, weights.square())


@fault("moe_combine", "bf16", "mask", "unrouted")
def minus_one_is_the_last_row(x, rows, weights):
    return in_torch.moe_combine(x, rows % len(x), weights)


@pytest.mark.parametrize(("op", "function", "path", "statement", "kind", "words"), FAULTS)
def test_it_is_caught_and_named(op, function, path, statement, kind, words):
    cap = {"max_shapes": 24} if op in ("attention", "gemm", "rope") else {}
    report = opdiff.check(op, function, path=path, **cap, **statement)
    assert report.kinds[:1] == [kind], report
    assert words in report.cause, report


@pytest.mark.parametrize("flip", [False, True])
def test_any_choice_among_ties_is_right(flip):
    def route(logits, **options):
        if not flip:
            return in_torch.moe_route(logits, 2, **GROUPED)
        weights, ids = in_torch.moe_route(logits.flip(1), 2, **GROUPED)
        return weights.flip(1), logits.shape[1] - 1 - ids.flip(1)

    report = opdiff.check("moe_route", route, path="bf16", **GROUPED)
    assert report, report


def test_either_neighbour_of_a_quotient_is_right():
    def by_reciprocal(x):
        maxima = x.float().abs().amax(1, keepdim=True).clamp(min=1e-12)
        return (x * (448 / maxima)).to(torch.float8_e4m3fn), maxima * (1 / 448)

    by_division = functools.partial(in_torch.quantize, format="e4m3fn", scaling="row")
    torch.manual_seed(0)
    x = torch.randn(512, 512).bfloat16()
    assert (by_reciprocal(x)[0].float() != by_division(x)[0].float()).any()
    for function in (by_reciprocal, by_division):
        assert opdiff.verify("quantize", x, function(x), scaling="row")
        report = opdiff.check("quantize", function, path=["fp32", "bf16"], scaling="row")
        assert report, report


def test_verify_reads_sizes_that_only_results_show():
    torch.manual_seed(0)
    logits, x = torch.randn(20, 16), torch.randn(20, 8).bfloat16()
    weights, ids = in_torch.moe_route(logits, 5)
    assert opdiff.verify("moe_route", logits, (weights, ids))
    assert not opdiff.verify("moe_route", logits, (weights, ids.roll(1, 0)))
    assert opdiff.verify("moe_dispatch", (x, ids), in_torch.moe_dispatch(x, ids, 16))
    with pytest.raises(opdiff.UsageError, match="ids run from -1 to 15, and one is"):
        opdiff.verify("moe_dispatch", (x, ids + 9), in_torch.moe_dispatch(x, ids, 16))


def test_common_formulas_are_sound():
    def route(logits):
        weights, ids = (0.5 * torch.tanh(0.5 * logits) + 0.5).topk(2)
        return weights / (weights.sum(1, keepdim=True) + 1e-20), ids

    for report in (
        opdiff.check("moe_route", route, path="fp32", scoring="sigmoid", renormalize=True),
        opdiff.check("softmax", lambda x: x - x.logsumexp(1, True), path="fp32", log=True),
        opdiff.check("softmax", lambda x: (x - x.logsumexp(1, True)).exp(), path="fp32"),
    ):
        assert report, report


def test_verify_takes_tensors_as_libraries_have_them():
    torch.manual_seed(0)
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in [(20, 64), (64, 30)])
    per_token = torch.rand(20, 1) + 0.5
    c = ((a.float() @ b.float()) * per_token * 0.75).bfloat16()
    for a_scale, b_scale in [(per_token, 0.75), (per_token[:, 0], torch.full((1, 1), 0.75))]:
        assert opdiff.verify("gemm", (a, b), c, a_scale=a_scale, b_scale=b_scale)
    x = torch.randn(2, 10, 64).bfloat16()
    assert opdiff.verify("rmsnorm", (x, torch.ones(64).bfloat16()), F.rms_norm(x, [64], eps=1e-6))
    by_row = in_torch.quantize(x[0], "e4m3fn", "row")
    assert "state scaling=row" in opdiff.verify("quantize", x[0], by_row).cause
