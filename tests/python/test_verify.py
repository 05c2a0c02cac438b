"""opdiff.verify, on the caller's own tensors."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import opdiff


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


A, B = randn(40, 300), randn(300, 50)


def test_one_wrong_element_fails_and_is_located():
    c = A @ B
    report = opdiff.verify("gemm", (A, B), c, path="bf16")
    assert report, report
    assert "no probes were run" in report.not_covered[0]
    c[7, 9] *= 1.02
    report = opdiff.verify("gemm", (A, B), c, path="bf16")
    assert not report
    assert "c[m=7, n=9]" in str(report)
    assert "reproduce" not in str(report)


def test_sizes_and_options_are_read_from_the_tensors():
    bias, x = randn(50), randn(3, 40, 300)
    assert opdiff.verify("gemm", (A, B.T), F.linear(A, B.T, bias), bias=bias, axes={"b": "n k"})
    assert opdiff.verify("gemm", {"a": x, "b": B}, x @ B)
    assert opdiff.verify(
        "gemm",
        (A, B),
        torch.addmm(A @ B, A, B, beta=2, alpha=0.5),
        c=A @ B,
        beta=2,
        alpha=np.float32(0.5),
    )
    a, b, scale = A.to(torch.float8_e4m3fn), B.to(torch.float8_e4m3fn), torch.tensor(0.25)
    assert opdiff.verify(
        "gemm", (a, b), (a.float() @ b.float() / 16).bfloat16(), a_scale=scale, b_scale=scale
    )

    q, k, v = randn(2, 33, 4, 64), randn(2, 33, 2, 64), randn(2, 34, 2, 64)[:, 1:]
    out = F.scaled_dot_product_attention(
        *(t.transpose(1, 2) for t in (q, k, v)), is_causal=True, enable_gqa=True
    ).transpose(1, 2)
    assert opdiff.verify("attention", (q, k, v), out, causal="top_left", axes="batch len heads dim")
    assert not opdiff.verify("attention", (q, k, v), out, axes="batch len heads dim")


def test_rope_takes_far_positions_and_tables():
    x, positions = (
        randn(20, 2, 64, dtype=torch.float32),
        torch.arange(20, dtype=torch.int32) * 50000,
    )

    def rotate(angles):
        u, v = x.double().chunk(2, -1)
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        return torch.cat([u * cos - v * sin, u * sin + v * cos], -1).float()

    frequencies = 10000.0 ** (-torch.arange(32).double() / 32)
    assert opdiff.verify(
        "rope", (x, positions), rotate(positions[:, None] * frequencies), pairing="half"
    )
    table = randn(30, 32, dtype=torch.float64)
    tables = {"cos": table.cos().float(), "sin": table.sin().float()}
    assert opdiff.verify(
        "rope", (x, torch.arange(5, 25)), rotate(table[5:25]), pairing="half", **tables
    )
    with pytest.raises(opdiff.UsageError, match="positions from 0 to max_position=29"):
        opdiff.verify("rope", (x, positions), x, pairing="half", **tables)


def test_arrays_are_read_however_they_lie():
    a, b = A.float().numpy(), B.float().numpy()
    c = a @ b
    frozen = a.copy()
    frozen.flags.writeable = False
    for left in (
        np.asfortranarray(a),
        a[::-1].copy()[::-1],
        a.astype(">f4"),
        frozen,
        torch.tensor(a, requires_grad=True),
    ):
        assert opdiff.verify("gemm", (left, b), c)
    narrow = [x.astype(ml_dtypes.bfloat16) for x in (a, b, c)]
    assert opdiff.verify("gemm", narrow[:2], narrow[2], path="bf16")


def test_inputs_that_cannot_fail_do_not_pass():
    report = opdiff.verify("gemm", (A * 0, B), A @ B * 0)
    assert (bool(report), report.verdict) == (False, "unjudged")


def test_a_result_of_the_wrong_shape_or_dtype_is_told_so():
    assert "shape [50, 40]; expected [40, 50]" in opdiff.verify("gemm", (A, B), (A @ B).T).cause
    assert "dtype fp32; expected bf16" in opdiff.verify("gemm", (A, B), (A @ B).float()).cause
    assert opdiff.verify("gemm", (A, B), A.float() @ B.float(), out_dtype="fp32")


@pytest.mark.parametrize(
    ("inputs", "options", "words"),
    [
        ((A, B.T), {}, r"b has the shape \[50, 300\], where .* call for \[300, 300\]"),
        ((A,), {}, "b is missing"),
        ((A, B, B), {}, "not 3 tensors"),
        ((A, B), {"path": "fp16"}, "a has dtype bf16, but the path fp16 takes fp16"),
        ((A.double(), B.double()), {}, "no precision path takes fp64"),
        ((A[:0], B), {}, "a is empty"),
        ((A[None, None], B), {}, r"a has the shape \[1, 1, 40, 300\]"),
        ((A, [1.0]), {}, "input 1 is a list"),
        ((A, B), {"alpha": [1, 2]}, "alpha takes one value"),
        ((A, B), {"c": A @ B}, "and no c"),
    ],
)
def test_inputs_that_are_no_call_are_refused(inputs, options, words):
    with pytest.raises(opdiff.UsageError, match=words):
        opdiff.verify("gemm", inputs, A @ B, **options)


def test_inputs_that_are_not_in_a_tuple_are_refused_as_such():
    with pytest.raises(opdiff.UsageError, match="go in one tuple"):
        opdiff.verify("gemm", A, B, A @ B)
    with pytest.raises(opdiff.UsageError, match="go in one tuple"):
        opdiff.compare(torch.matmul, torch.matmul, A, B)
    with pytest.raises(opdiff.UsageError, match="input 0 is None"):
        opdiff.verify("softmax", None, A)
    assert opdiff.compare(torch.exp, torch.exp, A, path=torch.bfloat16)
