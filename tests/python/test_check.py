"""opdiff.check: what a function is given, and what is made of what it returns."""

import functools
import json

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opdiff

SMALL = {"m": 5, "n": 6, "k": 7}
ONE = "gemm path=fp32 m=5 n=6 k=7"


def test_a_sound_kernel_passes():
    report = opdiff.check("gemm", torch.matmul, path=["bf16", "fp32"])
    assert report, report
    assert (report.passed, report.verdict, report.kinds, report.cause) == (True, "passed", [], "")
    assert report.counts["passed"] > 600
    assert json.loads(report.to_json())["sections"][1]["target"] == "matmul"
    assert "<testsuites" in report.to_junit()


def test_a_fault_is_named_and_reproduces():
    def rope(x, positions):
        half = x.shape[-1] // 2
        angles = positions[:, None, None] * 10000.0 ** (-torch.arange(half).double() / half)
        u, v = x.double().chunk(2, -1)
        y = torch.cat(
            [u * angles.cos() - v * angles.sin(), u * angles.sin() + v * angles.cos()], -1
        )
        return y.to(x.dtype)

    assert opdiff.check("rope", rope, path="bf16", pairing="half")
    report = opdiff.check("rope", rope, path="bf16", pairing="interleaved")
    assert not report
    assert report.kinds[0] == "pairing"
    assert "which is half pairing" in report.cause
    assert report.cause in str(report)
    case = json.loads(report.to_json())["sections"][0]["causes"][0]["case"]
    assert f"case='{case}'" in str(report)
    assert opdiff.check("rope", rope, path="bf16", pairing="interleaved", case=case).kinds == [
        "pairing"
    ]


@pytest.mark.parametrize(("path", "dtype"), [("bf16", "bfloat16"), ("fp8", "float8_e4m3fn")])
@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_narrow_formats_are_views_of_the_guarded_memory(framework, path, dtype):
    seen = set()

    def gemm(a, b, out):
        seen.add((type(a), str(a.dtype).removeprefix("torch.")))
        wide = (lambda x: x.float()) if framework == "torch" else (lambda x: x.astype(np.float32))
        out[...] = wide(a) @ wide(b)
        a[...] = wide(a) * 0 + 1

    report = opdiff.check("gemm", gemm, path=path, framework=framework, **SMALL)
    assert report.kinds == ["input-modified"]
    assert seen == {(torch.Tensor if framework == "torch" else np.ndarray, dtype)}


def test_options_arrive_only_where_they_are_named():
    seen = []

    def named(q, k, v, scale, causal, window, kv_heads, other=3):
        seen.append((scale, causal, window, kv_heads, other))
        return F.scaled_dot_product_attention(q, k, v)

    sizes = {"batch": 1, "heads": 2, "q_len": 3, "kv_len": 5, "dim": 16}
    assert opdiff.check("attention", named, path="fp32", **sizes)
    assert set(seen) == {(0.25, None, None, 2, 3)}

    def everything(a, b, **options):
        seen.append(options)
        return (options["alpha"] * (a.float() @ b.float()) + options["bias"]).to(
            options["out_dtype"]
        )

    assert opdiff.check(
        "gemm", everything, path="bf16", alpha=[1, 2], bias=True, out_dtype=torch.float32, **SMALL
    )
    assert {"beta", "batch", "scaling"} <= seen[-1].keys()
    assert not {"out", "m", "c"} & seen[-1].keys()
    assert (seen[-1]["batch"], seen[-1]["scaling"], seen[-1]["beta"]) == (None, None, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, bias: a @ b + bias,
        lambda a, b, offsets: a @ b + offsets,
        lambda a, b, bias, /: a @ b + bias,
        lambda *tensors: tensors[0] @ tensors[1] + tensors[2],
        functools.partial(lambda a, b, bias, alpha: alpha * (a @ b) / 2 + bias, alpha=2),
    ],
)
def test_a_tensor_that_an_option_adds_finds_its_parameter(function):
    assert opdiff.check("gemm", function, path="fp32", bias=True, **SMALL)


def test_operators_and_modules_are_called_as_they_are():
    class Product(torch.nn.Module):
        def forward(self, a, b, alpha):
            return alpha * (a @ b) * torch.ones(1, requires_grad=True)

    assert opdiff.check("gemm", Product(), path="fp32", alpha=[1, 2], **SMALL)
    assert opdiff.check("gemm", torch.ops.aten.mm, path="fp32", **SMALL)
    assert opdiff.check("gemm", F.linear, path="bf16", axes={"b": "n k"}, bias=[False, True])
    assert opdiff.check("gemm", np.matmul, path="fp32", framework="numpy", batch=[None, 3])


def test_beta_takes_a_returned_or_an_updated_c():
    for function in (
        lambda a, b, c, beta: torch.addmm(c, a, b, beta=beta),
        lambda a, b, c, beta: c.addmm_(a, b, beta=beta),
    ):
        assert opdiff.check("gemm", function, path="fp32", beta=[0.5, -2], **SMALL)


def test_a_function_that_writes_into_c_always_gets_it():
    def blas(a, b, c, beta):
        c.addmm_(a, b, beta=beta)

    assert opdiff.check("gemm", blas, path="fp32", beta=[0, 0.5], inplace=["c"], **SMALL)
    assert opdiff.check(
        "gemm", lambda a, b, out, beta: blas(a, b, out, beta), path="fp32", beta=[0, 0.5], **SMALL
    )


def test_a_result_that_is_stated_to_be_in_place_must_be():
    def rope(x, positions, inplace):
        assert inplace
        return -x

    report = opdiff.check("rope", rope, path="fp32", pairing="half", inplace=["x"], max_shapes=1)
    assert report.cause.startswith("is stated to work in place")


def test_several_results_are_a_tuple():
    def attention(q, k, v, scale):
        scores = scale * q @ k.mT
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    def into(q, k, v, scale, out):
        for target, result in zip(out, attention(q, k, v, scale), strict=True):
            target.copy_(result)

    for function in (attention, into):
        assert opdiff.check("attention", function, path="fp32", lse=True, max_shapes=3)
    report = opdiff.check("attention", attention, path="fp32", max_shapes=1)
    assert report.cause == "returns 2 results; expected 1: out"


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda a, b: (a @ b).T, "layout", "shape [6, 5]; expected [5, 6] (state its axes"),
        (lambda a, b: (a @ b)[None], "layout", "shape [1, 5, 6]; expected [5, 6]"),
        (lambda a, b: (a @ b).double(), "precision", "dtype fp64; expected fp32"),
        (lambda a, b: (a @ b) > 0, "layout", "a tensor of dtype torch.bool for c"),
        (lambda a, b: 3.5, "layout", "returns a float for c"),
        (lambda a, b: None, "layout", "returns 0 results; expected 1: c"),
        (lambda a, b: a[99], "crash", "raises IndexError: index 99"),
        (lambda a, b: exit(3), "crash", "raises SystemExit: 3"),
        (lambda a, b, out: out[1:].copy_((a @ b)[1:]).sum().item(), "unwritten", "part of c"),
        (
            lambda a, b, out: out.as_strided((31,), (1,)).zero_().numel(),
            "out-of-bounds",
            "1 past its last",
        ),
    ],
)
def test_a_misfit_is_told_so(function, kind, words):
    report = opdiff.check("gemm", function, path="fp32", case=ONE)
    assert report.kinds[0] == kind
    assert words in report.cause


def test_skips_pass_only_while_each_input_is_judged():
    def gemm(a, b, limit):
        if a.shape[1] > limit:
            raise opdiff.Unsupported("k is too long")
        return a @ b

    report = opdiff.check("gemm", functools.partial(gemm, limit=300), path="fp32")
    assert report
    assert any("unsupported: k is too long" in gap for gap in report.not_covered)
    report = opdiff.check("gemm", functools.partial(gemm, limit=0), path="fp32")
    assert (bool(report), report.verdict, report.kinds) == (False, "unjudged", [])
    assert "k is too long" in report.cause


def test_results_left_over_from_autotuning_do_not_pass():
    buffers = {}

    def tuned(a, b):
        shape = a.shape[0], b.shape[1], a.shape[1]
        if shape not in buffers:
            buffers[shape] = a @ b  # the trials
        buffers[shape][:-1] = (a @ b)[:-1]  # the chosen tiling misses the last row
        return buffers[shape]

    report = opdiff.check("gemm", tuned, path="fp32", case=ONE)
    assert report.kinds == ["unwritten"]
    assert "the call before" in report.cause
    buffers.clear()
    assert opdiff.check("gemm", tuned, path="fp32").kinds[0] == "unwritten"


def test_a_wrong_first_call_is_not_excused_as_a_warm_up():
    calls = []

    def gemm(a, b):
        calls.append(None)
        return a @ b * (2 if len(calls) == 1 else 1)

    assert "in the warm-up call" in opdiff.check("gemm", gemm, path="fp32", case=ONE).cause


def test_determinism_is_demanded_only_when_stated():
    calls = []

    def gemm(a, b):
        calls.append(None)
        return a @ b if len(calls) % 2 else (a.double() @ b.double()).float()

    assert opdiff.check("gemm", gemm, path="fp32", case=ONE)
    assert opdiff.check("gemm", gemm, path="fp32", case=ONE, deterministic=True).kinds == [
        "nondeterminism"
    ]


def test_stated_limits_hold_on_every_call():
    shapes = set()

    def attention(q, k, v):
        assert q.is_contiguous()
        assert q.shape[1] == k.shape[1]
        assert q.shape[1] % 16 == 0
        assert q.shape[3] in (64, 128)
        shapes.add(q.shape)
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (q, k, v))).transpose(
            1, 2
        )

    limits = {"axes": "batch len heads dim", "dim": [64, 128], "multiple_of": {"q_len": 16}}
    report = opdiff.check(
        "attention",
        attention,
        path="fp16",
        where=lambda s: s.q_len == s.kv_len,
        max_shapes=5,
        tier="full",
        **limits,
    )
    assert report, report
    assert len(shapes) == 5


@pytest.mark.parametrize("cap", [2, 3, 5])
def test_a_few_shapes_still_show_an_options_fault(cap):
    def tiled_heads(q, k, v, kv_groups):
        return F.scaled_dot_product_attention(q, *(x.repeat(1, kv_groups, 1, 1) for x in (k, v)))

    def top_left(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    limits = {"path": "bf16", "dim": [64, 128], "max_shapes": cap}
    assert opdiff.check("attention", tiled_heads, kv_groups=[1, 4], **limits).verdict == "failed"
    report = opdiff.check(
        "attention", top_left, causal="bottom_right", where="q_len<=kv_len", **limits
    )
    assert report.kinds[0] == "mask"


def test_a_kernel_that_ignores_strides_fails_once_it_claims_them():
    def gemm(a, b):
        return a.as_strided(a.shape, (a.shape[1], 1)) @ b

    assert opdiff.check("gemm", gemm, path="fp32")
    report = opdiff.check("gemm", gemm, path="fp32", strided=True)
    assert not report
    assert "strides of a: [" in str(report)


def test_a_models_shapes_are_added(tmp_path):
    seen = set()

    def gemm(a, b):
        seen.add((*a.shape, b.shape[0]))
        return a @ b.T

    suite = tmp_path / "model.toml"
    suite.write_text(
        '[gemm]\npath = "bf16"\naxes.b = "n k"\nshapes = [{m = [1, 9], n = 96, k = 576}]'
    )
    assert opdiff.check("gemm", gemm, suite=suite, shapes=iter([{"m": [2, 3], "n": 99, "k": 98}]))
    assert {(1, 576, 96), (9, 576, 96), (2, 98, 99)} < seen


@pytest.mark.parametrize(
    ("op", "function", "arguments", "words"),
    [
        ("gem", torch.matmul, {}, "unknown operator 'gem'"),
        ("gemm", torch.matmul, {"path": None}, "state the precision path"),
        ("gemm", torch.matmul, {"path": "bfloat16"}, "unknown path"),
        ("gemm", torch.matmul, {"alpha": [1, 2]}, "alpha is swept over 1, 2, but"),
        ("gemm", torch.matmul, {"alhpa": 2}, "unknown gemm setting 'alhpa'"),
        ("gemm", torch.matmul, {"k": []}, "k is given no value"),
        ("gemm", torch.matmul, {"axes": {"w": "n k"}}, "unknown tensor in axes 'w'"),
        ("gemm", torch.matmul, {"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        ("gemm", torch.matmul, {"device": "cuda", "framework": "numpy"}, "needs torch"),
        ("gemm", torch.matmul, {"seed": -1}, "seed must be"),
        ("gemm", torch.matmul, {"where": lambda s: False}, "no sizes were found"),
        ("gemm", torch.matmul, {"k": [8, 16], "shapes": [SMALL]}, "k must be 8 or 16, not 7"),
        ("gemm", lambda a: a, {}, "must take 2 tensors"),
        ("gemm", lambda a, b, tile: a, {}, "needs tile"),
        ("gemm", lambda a, b: a, {"bias": True}, "has no parameter bias"),
        ("gemm", 3, {}, "must be callable"),
        ("rope", lambda x, positions: x, {}, "rope needs pairing"),
    ],
)
def test_misuse_is_an_error_not_a_verdict(op, function, arguments, words):
    with pytest.raises(opdiff.UsageError, match=words):
        opdiff.check(op, function, **{"path": "fp32", **arguments})


def test_an_interrupt_ends_the_run():
    def gemm(a, b):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        opdiff.check("gemm", gemm, path="fp32")


def test_numpy_scalars_and_dtypes_are_values():
    def gemm(a, b, out_dtype):
        return (a.astype(np.float32) @ b.astype(np.float32)).astype(out_dtype)

    assert opdiff.check(
        "gemm",
        gemm,
        path="fp32",
        framework="numpy",
        m=np.int64(3),
        n=np.arange(4, 6),
        k=range(8, 10),
        out_dtype=ml_dtypes.bfloat16,
    )
