"""opdiff.compare: sound rewrites of an operator pass, and faults fail."""

import copy
import ctypes
import functools
import os

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opdiff

SEEDS = range(10 if os.environ.get("OPDIFF_TEST_FULL") else 1)


def in_fp32(function):
    """As a fused kernel computes: fp32 inside, and one rounding."""
    return lambda *xs: function(*(x.float() for x in xs)).to(xs[0].dtype)


def rms_norm(x, w, eps=1e-6):
    return w * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def layer_norm(x, w):
    return F.layer_norm(x, w.shape, w)


def attention(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def mlp(x, up, down):
    return F.silu(x @ up / 16) @ down


def serial_product(a, b):
    return (a[:, :, None] * b).numpy().cumsum(1)[:, -1]


def narrow_sums(a, b):
    total = torch.zeros(a.shape[0], b.shape[1], dtype=a.dtype)
    for start in range(0, a.shape[1], 4):
        total += a[:, start : start + 4] @ b[start : start + 4]
    return total


def one_element(function):
    def wrong(*xs):
        y = function(*xs).clone()
        y.view(-1)[y.numel() // 2 + 3] += y.float().std() / 4
        return y

    return wrong


ROWS, PRODUCT, HEADS = [(64, 1000), (1000,)], [(40, 1024), (1024, 48)], [(2, 96, 64)] * 3
LAYERS = [(48, 256), (256, 384), (384, 64)]

# The reference, the shapes, and a candidate.
SOUND = {
    "fused rms norm": (rms_norm, ROWS, in_fp32(rms_norm)),
    "eager rms norm": (in_fp32(rms_norm), ROWS, rms_norm),
    "torch's rms norm": (rms_norm, ROWS, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6)),
    "layer norm": (
        layer_norm,
        ROWS,
        in_fp32(lambda x, w: (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt() * w),
    ),
    "flash attention": (
        attention,
        HEADS,
        lambda *xs: F.scaled_dot_product_attention(*(x[None] for x in xs))[0],
    ),
    "flash attention, against fp32": (
        in_fp32(attention),
        HEADS,
        lambda *xs: F.scaled_dot_product_attention(*(x[None] for x in xs))[0],
    ),
    "serial sums": (
        torch.matmul,
        PRODUCT,
        in_fp32(lambda a, b: torch.tensor(serial_product(a, b))),
    ),
    "same-sign serial sums": (
        lambda a, b: a.abs() @ b.abs(),
        PRODUCT,
        in_fp32(lambda a, b: torch.tensor(serial_product(a.abs(), b.abs()))),
    ),
    "fused mlp": (mlp, LAYERS, in_fp32(mlp)),
    "eager mlp": (in_fp32(mlp), LAYERS, mlp),
    "relu of a product": (
        in_fp32(lambda x, u, d: (x @ u / 16 @ d).relu()),
        LAYERS,
        lambda x, u, d: (x @ u / 16 @ d).relu(),
    ),
    "gelu by erf": (
        lambda x: F.gelu(3 * x),
        [(256, 2048)],
        in_fp32(lambda x: 1.5 * x * (1 + torch.erf(3 * x / 2**0.5))),
    ),
    "softmax by exp2": (
        lambda x: (4 * x).softmax(-1),
        [(256, 2048)],
        in_fp32(lambda x: F.normalize((5.770780163555854 * (x - x.amax(-1, True))).exp2(), 1, -1)),
    ),
    "a vector": (torch.tanh, [(10007,)], in_fp32(lambda x: 2 * torch.sigmoid(2 * x) - 1)),
    "a scalar": (
        lambda x: x.pow(2).mean(),
        [(5000,)],
        in_fp32(lambda x: x.pow(2).cumsum(0)[-1] / 5000),
    ),
    "running sums": (
        lambda x: x.cumsum(-1),
        [(32, 2048)],
        in_fp32(lambda x: torch.tensor(x.numpy().cumsum(-1))),
    ),
}

FAULTY = {
    "eps of 1e-5 on small values": (
        lambda x, w: rms_norm(x / 128, w),
        ROWS,
        lambda x, w: rms_norm(x / 128, w, 1e-5),
    ),
    "a scale 1% off": (rms_norm, ROWS, in_fp32(lambda x, w: rms_norm(x, w) * 1.01)),
    "the mean is not taken off": (layer_norm, ROWS, rms_norm),
    "the last key is dropped": (
        attention,
        HEADS,
        lambda q, k, v: attention(q, k[:, :-1], v[:, :-1]),
    ),
    "the last term is dropped": (torch.matmul, PRODUCT, lambda a, b: a[:, :-1] @ b[:-1]),
    "gelu for silu": (mlp, LAYERS, lambda x, up, down: F.gelu(x @ up / 16) @ down),
    "one element": (mlp, LAYERS, one_element(mlp)),
    "one NaN": (
        torch.tanh,
        [(10007,)],
        lambda x: x.tanh().index_fill(0, torch.tensor(5), torch.nan),
    ),
}


def judge(entry, path, seed=0):
    reference, shapes, candidate = entry
    generator = torch.Generator().manual_seed(seed)
    return opdiff.compare(
        candidate, reference, [torch.randn(s, generator=generator) for s in shapes], path=path
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("path", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rewrite_passes(name, path, seed):
    report = judge(SOUND[name], path, seed)
    assert report, report


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("path", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_fails(name, path, seed):
    assert judge(FAULTY[name], path, seed).verdict == "failed"


def test_lost_precision_fails():
    tanh_for_erf = F.gelu, [(64, 512)], lambda x: F.gelu(x, approximate="tanh")
    assert judge(tanh_for_erf, "fp32").verdict == "failed"
    assert (
        judge((mlp, LAYERS, lambda *xs: mlp(*(x.half().float() for x in xs))), "fp32").verdict
        == "failed"
    )
    assert judge((mlp, LAYERS, lambda *xs: mlp(*(x.half().float() for x in xs))), "tf32")
    assert judge((torch.matmul, PRODUCT, narrow_sums), "bf16").verdict == "failed"
    assert judge(SOUND["eager rms norm"], "bf16-strict").verdict == "failed"
    assert judge(SOUND["fused rms norm"], "bf16-strict")


def test_modules_are_judged_and_left_as_they_are():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
    inputs = {
        "src": torch.randn(2, 24, 64),
        "src_mask": torch.ones(24, 24, dtype=torch.bool).triu(1),
    }
    fused = copy.deepcopy(layer).eval()
    for path in ("fp32", "bf16"):
        report = opdiff.compare(fused, layer, inputs, path=path)
        assert report, report
    assert layer.linear1.weight.dtype == torch.float32
    fused.linear2.bias.data[5] += 0.5
    assert opdiff.compare(fused, layer, inputs, path="bf16").verdict == "failed"


def test_captured_weights_indices_and_several_results():
    torch.manual_seed(0)
    weight = torch.randn(64, 16).bfloat16()

    def route(x, rows, count):
        return (x[rows] @ weight).float().topk(count)

    inputs = torch.randn(50, 64).bfloat16(), torch.arange(40).flip(0), 2
    report = opdiff.compare(route, route, inputs)
    assert report, report
    assert "no probes were run" in report.not_covered[0]
    report = opdiff.compare(lambda *xs: (route(*xs)[0], route(*xs)[1].flip(1)), route, inputs)
    assert "out1 holds other integers" in report.cause


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("n", [2048, 8192])
def test_a_long_row_may_round_its_normalised_values(n, seed):
    inputs = randn(64, n, seed=seed), 1 + randn(n) / 10
    report = opdiff.compare(
        rms_norm, lambda x, w: F.rms_norm(x, (n,), w, 1e-6), inputs, path="bf16"
    )
    assert report, report


@pytest.mark.parametrize("path", ["fp32", "bf16"])
def test_functions_that_check_dtypes_themselves_run_in_fp64(path):
    torch.manual_seed(0)
    nn, weight = torch.nn, randn(4, 8, 16).to(torch.bfloat16 if path == "bf16" else torch.float32)
    for function in (
        nn.Sequential(nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8), nn.PReLU()).eval(),
        nn.GRU(16, 16),
        lambda x: F.scaled_dot_product_attention(x, weight, weight),
        lambda x: torch.inner(x, weight),
    ):
        report = opdiff.compare(function, function, randn(4, 8, 16, seed=1), path=path)
        assert report, report


def test_nested_inputs_and_token_ids():
    def rotate(x, tables):
        assert x.dtype == tables["both"][0].dtype
        return x * tables["both"][0] + x.flip(-1) * tables["both"][1]

    inputs = randn(20, 32), {"both": (randn(32, seed=1), randn(32, seed=2))}
    assert opdiff.compare(rotate, rotate, inputs, path="bf16")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(50, 32), torch.nn.Linear(32, 40)).bfloat16()
    assert opdiff.compare(
        model, lambda ids: {"logits": model(ids), "cache": object()}, torch.arange(50), path="bf16"
    )
    assert opdiff.compare(model, model, torch.arange(50))
    assert not opdiff.compare(lambda ids: model(ids) * 1.02, model, torch.arange(50))


def test_what_the_reference_writes_in_place_is_a_result():
    def add_norm(x, residual):
        return F.rms_norm(residual.add_(x), (256,))

    inputs = randn(20, 256), randn(20, 256, seed=1)
    assert opdiff.compare(add_norm, add_norm, inputs)
    report = opdiff.compare(lambda x, residual: add_norm(x, residual.clone()), add_norm, inputs)
    assert report.cause.startswith("input[1] errs")
    assert opdiff.compare(lambda x, y: [y.add_(x)][1:], lambda x, y: y.add_(x), inputs)
    assert not opdiff.compare(lambda x, y: [y.add_(x)][1:], add_norm, inputs)


def test_a_long_axis_hides_no_gain():
    x = randn(1 << 21).abs() + 0.5
    assert not opdiff.compare(in_fp32(lambda x: F.silu(x) * 1.01), F.silu, x, path="bf16")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("path", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("kind", ["int8", "fp8", "dequantised"])
def test_a_quantiser_may_land_on_either_side_of_a_tie(kind, path, seed):
    def quantiser(divide, cut=torch.round):
        def quantise(x):
            scale = x.float().abs().amax(-1, True) / (448 if kind == "fp8" else 127)
            y = divide(x.float(), scale)
            if kind == "dequantised":
                return (cut(y) * scale).to(x.dtype)
            return y.to(torch.float8_e4m3fn) if kind == "fp8" else cut(y).to(torch.int8), scale

        return quantise

    x = randn(64, 1024, seed=seed).bfloat16().float()
    report = opdiff.compare(quantiser(lambda x, s: x * (1 / s)), quantiser(torch.div), x, path=path)
    assert report, report
    wrong = quantiser(lambda x, s: x / s * (0.9 if kind == "fp8" else 1), torch.trunc)
    assert opdiff.compare(wrong, quantiser(torch.div), x, path=path).verdict == "failed"


@pytest.mark.parametrize("first", [0, 2048, 100000])
def test_an_ill_conditioned_function_hides_no_fault(first):
    def rope(x, positions, frequencies):
        angles, (u, v) = positions[:, None] * frequencies, x.float().chunk(2, -1)
        return torch.cat(
            [u * angles.cos() - v * angles.sin(), u * angles.sin() + v * angles.cos()], -1
        ).to(x.dtype)

    inputs = randn(512, 64).bfloat16(), torch.arange(512) + first, 10000 ** (-torch.arange(32) / 32)
    report = opdiff.compare(lambda x, p, f: rope(x, p, f.double()), rope, inputs)
    assert report, report
    assert opdiff.compare(lambda x, p, f: rope(x, p + 1, f), rope, inputs).verdict == "failed"
    captured = functools.partial(rope, frequencies=inputs[2])
    assert opdiff.compare(captured, captured, (inputs[0].float(), inputs[1]))
    inputs, noise = (
        (randn(64, 1000) + 100, torch.ones(1000)),
        randn(64, 1000, seed=1).bfloat16() / 20,
    )
    assert (
        opdiff.compare(lambda *xs: layer_norm(*xs) + noise, layer_norm, inputs, path="bf16").verdict
        == "failed"
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_ties_among_indices_may_be_broken_in_any_way(seed):
    def top(x):
        return x.topk(8).indices

    def stable(x):
        return x.sort(descending=True, stable=True).indices[:, :8]

    def between(x):
        return (x.argmax(-1) + 255 - x.flip(-1).argmax(-1)) // 2

    x = randn(4096, 256, seed=seed).bfloat16()
    report = opdiff.compare(stable, top, x)
    assert report, report
    assert opdiff.compare(between, lambda x: x.argmax(-1), x).verdict == "failed"
    assert opdiff.compare(lambda x: x > 100, lambda x: x > 200, x).verdict == "unjudged"


def test_a_reference_that_is_no_measure_gives_no_pass():
    x = randn(64, 256) / 500
    report = opdiff.compare(torch.nn.RMSNorm(256, eps=1e-12), torch.nn.RMSNorm(256), x)
    assert (report.verdict, "the reference's own out errs" in report.cause) == ("unjudged", True)
    report = opdiff.compare(torch.tanh, lambda x: F.dropout(x.tanh(), 0.1), x, path="bf16")
    assert (report.verdict, "other results each time" in report.cause) == ("unjudged", True)


def test_numpy_functions():
    x = np.random.default_rng(0).normal(size=(50, 200)).astype(ml_dtypes.bfloat16)

    def silu(x):
        return x / (1 + np.exp(-x)).astype(x.dtype)

    assert opdiff.compare(lambda x: silu(x.astype("f4")).astype(x.dtype), silu, x)
    assert not opdiff.compare(lambda x: np.maximum(x, x * 0), silu, x)


def test_what_goes_wrong_in_a_call_is_told_apart():
    x = torch.randn(20, 30, generator=torch.Generator().manual_seed(0))
    before = x.clone()
    assert opdiff.compare(lambda x: 1 / 0, torch.tanh, x).kinds == ["crash"]
    assert opdiff.compare(torch.tanh_, torch.tanh, x).kinds == ["input-modified"]
    assert opdiff.compare(torch.tanh_, torch.tanh_, x)
    assert torch.equal(x, before)
    assert "shape [30, 20]" in opdiff.compare(lambda x: x.tanh().T, torch.tanh, x).cause
    assert "dtype fp16" in opdiff.compare(lambda x: x.tanh().half(), torch.tanh, x).cause
    assert opdiff.compare(torch.tanh, torch.tanh, x * 0).verdict == "unjudged"
    with pytest.raises(ZeroDivisionError):
        opdiff.compare(torch.tanh, lambda x: 1 / 0, x)
    with pytest.raises(opdiff.UsageError, match="returns nothing"):
        opdiff.compare(torch.tanh, lambda x: None, x)


def test_torchs_own_threads_do_not_flush_the_reference():
    openmp = ctypes.CDLL("libgomp.so.1")

    def on_each_thread(flush):
        action = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: torch.set_flush_denormal(flush))
        openmp.GOMP_parallel(action, None, 2, 0)

    x = (1 + torch.rand(768, 96)) * 2.0**-130
    right = x * 2.0**100
    seen = []

    def reference(x):
        seen.append(bool((x * 2.0**100).count_nonzero() == x.numel()))
        return x * 2.0**100

    def candidate(x):
        on_each_thread(True)
        return right.clone()

    count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert opdiff.compare(candidate, reference, x)
        assert torch.get_num_threads() == 2
        assert (x * 2.0**100).count_nonzero() < x.numel()
    finally:
        on_each_thread(False)
        torch.set_num_threads(count)
    assert set(seen) == {True}
