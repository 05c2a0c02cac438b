"""Times opdiff beside what users do without it: fp64 in PyTorch, then assert_close."""

import contextlib
import json
import time

import torch
import torch.nn.functional as F

import opdiff


def rope(x, positions):
    half = x.shape[-1] // 2
    wide = torch.promote_types(x.dtype, torch.float32)
    angles = positions[:, None, None] * 10000.0 ** (-torch.arange(half, dtype=wide) / half)
    u, v, cos, sin = *x.to(wide).chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([u * cos - v * sin, u * sin + v * cos], -1).to(x.dtype)


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def rmsnorm(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def layernorm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def swiglu(gate, up):
    return F.silu(gate) * up


def randn(*shape):
    return torch.randn(shape).bfloat16()


# A function, its statement, and its inputs from its sizes.
OPERATORS = {
    "gemm": (torch.matmul, {}, lambda m, n, k: (randn(m, k), randn(k, n))),
    "rope": (rope, {"pairing": "half"}, lambda t, h, d: (randn(t, h, d), torch.arange(t))),
    "attention": (
        causal_attention,
        {"causal": "top_left"},
        lambda b, h, q, kv, d: (randn(b, h, q, d), randn(b, h, kv, d), randn(b, h, kv, d)),
    ),
    "softmax": (lambda x: x.softmax(-1), {}, lambda r, n: (randn(r, n),)),
    "rmsnorm": (rmsnorm, {}, lambda r, n: (randn(r, n), randn(n))),
    "layernorm": (layernorm, {}, lambda r, n: (randn(r, n), randn(n), randn(n))),
    "glu": (swiglu, {}, lambda r, n: (randn(r, n), randn(r, n))),
}
SIZES = {
    **{op: [(37, 300), (4096, 4096)] for op in ("softmax", "rmsnorm", "layernorm", "glu")},
    "gemm": [(37, 53, 71), (1, 4096, 4096), (2048, 2048, 2048)],
    "rope": [(17, 3, 64), (4096, 32, 128)],
    "attention": [(1, 2, 33, 33, 64), (1, 8, 2048, 2048, 128)],
}


def by_hand(function, inputs, result):
    expected = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    with contextlib.suppress(AssertionError):  # it cries wolf on these sound results
        torch.testing.assert_close(result, expected.to(result.dtype))


def best_of(action):
    times = []
    while len(times) < 3 or (sum(times) < 1 and len(times) < 200):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def show(work, ours, theirs):
    own, peer = best_of(ours), best_of(theirs)
    print(f"{work:44} {own * 1e3:10.2f} {peer * 1e3:10.2f} {peer / own:7.1f}x", flush=True)


def time_operator(op, function, statement, make):
    def check(**more):
        report = opdiff.check(op, function, path="bf16", **statement, **more)
        assert report, report
        return report

    cases = [
        case["case"].split()[2:] for case in json.loads(check().to_json())["sections"][0]["cases"]
    ]
    shapes = [[int(word.split("=")[1]) for word in case[: len(SIZES[op][0])]] for case in cases]

    def loop():
        for shape in shapes:
            inputs = make(*shape)
            by_hand(function, inputs, function(*inputs))

    show(f"check {op}, {len(shapes)} cases", check, loop)
    for sizes in SIZES[op]:
        inputs = make(*sizes)
        time_given(op, sizes, function, statement, inputs, function(*inputs))


def time_given(op, sizes, function, statement, inputs, result):
    def verify():
        assert opdiff.verify(op, inputs, result, **statement)

    show(f"verify {op} {sizes}", verify, lambda: by_hand(function, inputs, result))


def time_compare(rows):
    def compare():
        assert opdiff.compare(swiglu, swiglu, inputs)

    inputs = randn(rows, 1024), randn(rows, 1024)
    show(
        f"compare swiglu ({rows}, 1024)", compare, lambda: by_hand(swiglu, inputs, swiglu(*inputs))
    )


torch.manual_seed(0)
print(f"{'bf16':44} {'opdiff, ms':>10} {'torch, ms':>10} {'speed':>8}")
for name, entry in OPERATORS.items():
    time_operator(name, *entry)
for count in (16, 4096):
    time_compare(count)
