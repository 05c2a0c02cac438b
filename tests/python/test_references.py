"""Each reference beside an implementation that others wrote, or one in plain PyTorch, in fp64."""

import inspect

import in_torch
import ml_dtypes
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
from torchao.prototype.mx_formats.utils import to_blocked
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import opdiff
from opdiff._fp64 import in_fp64


def each_of(results):
    return results if isinstance(results, tuple) else (results,)


def assert_agree(ours, theirs, rounding=1e-12):
    for one, other in zip(each_of(ours), each_of(theirs), strict=True):
        other = other.double().numpy()
        size = np.abs(other[np.isfinite(other)]).max(initial=0)
        np.testing.assert_allclose(one, other, rtol=rounding, atol=rounding * size)


@pytest.mark.parametrize(("op", "path", "statement"), in_torch.SUITES, ids=in_torch.SUITE_NAMES)
def test_pytorch_in_fp64_agrees_on_a_whole_suite(op, path, statement):
    function = getattr(in_torch, op)
    names = inspect.signature(function).parameters
    compared = []

    def kernel(*inputs, **options):
        own = {name: value for name, value in options.items() if name in names}
        theirs = function(*inputs, **own, work=torch.float64)
        # Scales are stored, and so rounded; a large mean costs a norm some digits.
        rounding = {"layernorm": 1e-10, "attention": 1e-11}.get(op, 1e-12)
        assert_agree(opdiff.reference(op, inputs, path=path, **options), theirs, rounding)
        compared.append(options)
        return function(*inputs, **own)

    report = opdiff.check(op, kernel, path=path, max_shapes=16, **statement)
    assert report, report
    assert len(compared) >= 32


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("grouping", [{}, {"groups": 8, "top_groups": 3, "group_score": "top2"}])
def test_routing(scoring, grouping):
    torch.manual_seed(0)
    logits, bias = torch.randn(50, 64), torch.randn(64) / 50
    options = {"top_k": 6, "scoring": scoring, "renormalize": True, "scale": 2.5, **grouping}
    theirs = in_torch.moe_route(logits, bias=bias, work=torch.float64, **options)
    assert_agree(opdiff.reference("moe_route", logits, bias=bias, **options), theirs)


@pytest.mark.parametrize(
    "options",
    [
        {"scaling": "linear", "factor": 2.5},
        {"scaling": "yarn", "factor": 40, "original_max_position": 4096},
        {"scaling": "yarn", "factor": 32, "truncate": False, "beta_fast": 16, "beta_slow": 2},
        {"scaling": "yarn", "factor": 4, "attention_factor": 0.9},
        {"scaling": "llama3", "factor": 8},
        {"scaling": "llama3", "factor": 32, "low_freq_factor": 2, "high_freq_factor": 8},
    ],
)
@pytest.mark.parametrize(("dim", "base"), [(64, 10000), (128, 500000)])
def test_transformers_rope_scaling(options, dim, base):
    parameters = {"rope_theta": base, "low_freq_factor": 1, "high_freq_factor": 4, **options}
    parameters["rope_type"] = parameters.pop("scaling")
    parameters["original_max_position_embeddings"] = parameters.pop("original_max_position", 8192)
    config = LlamaConfig(head_dim=dim, max_position_embeddings=131072, rope_parameters=parameters)
    with in_fp64():
        frequencies, amplitude = ROPE_INIT_FUNCTIONS[options["scaling"]](config)
    assert frequencies.dtype == torch.float64

    torch.manual_seed(0)
    x, positions = torch.randn(4, 2, dim), torch.tensor([0, 7, 5000, 131071])
    turns = torch.polar(
        torch.tensor(amplitude, dtype=torch.float64), positions[:, None] * frequencies
    )
    y = torch.complex(*x.double().chunk(2, -1)) * turns[:, None]
    ours = opdiff.reference("rope", (x, positions), pairing="half", base=base, **options)
    # An angle of 131071 radians is known to 1e-11.
    assert_agree(ours, torch.cat([y.real, y.imag], -1), 1e-10)


def matrix():
    torch.manual_seed(0)
    return (torch.randn(64, 256) * torch.exp2(torch.randint(-6, 6, (64, 1)))).bfloat16()


@pytest.mark.parametrize("format", ["e4m3fn", "e5m2", "e2m1"])
@pytest.mark.parametrize(
    ("rounding", "mode"), [("floor", "FLOOR"), ("up", "RCEIL"), ("even", "EVEN")]
)
def test_torchao_mx(format, rounding, mode):
    dtype = in_torch.FORMATS.get(format, torch.float4_e2m1fn_x2)
    scales, codes = to_mx(matrix(), dtype, 32, ScaleCalculationMode[mode])
    ours = opdiff.reference(
        "quantize", matrix(), scaling="mx", format=format, scale_rounding=rounding
    )
    assert_agree(ours, (codes, scales.float()), 0)


def test_torchao_nvfp4():
    x, global_scale = matrix()[:, :128].clamp(-8, 8) + 1, torch.tensor([2.0**-8])
    scales, codes = nvfp4_quantize(x, 16, global_scale[0])
    assert_agree(opdiff.reference("quantize", x, global_scale=global_scale)[1], scales, 0)
    assert opdiff.verify("quantize", x, (codes, scales), global_scale=global_scale)


def test_ml_dtypes_fp4():
    x = np.linspace(-7, 7, 224, dtype=np.float32).reshape(1, -1).round(1) * 1.25
    ours = opdiff.reference("quantize", x, format="e2m1", scale=np.ones(1, np.float32))
    theirs = x.astype(ml_dtypes.float4_e2m1fn).astype(np.float32)
    np.testing.assert_array_equal(in_torch.unpack(torch.from_numpy(ours), -1), theirs)


@pytest.mark.parametrize("shape", [(128, 4), (200, 7), (1, 1), (257, 16)])
def test_torchao_swizzle(shape):
    torch.manual_seed(0)
    scales = torch.randint(1, 120, shape, dtype=torch.uint8).view(torch.float8_e4m3fn)
    ours = opdiff.reference("scale_layout", scales, layout="swizzled")
    assert_agree(ours.flatten(), to_blocked(scales).flatten(), 0)
    arranged = torch.from_numpy(ours).to(scales.dtype)
    sizes = {"rows": shape[0], "blocks": shape[1]}
    back = opdiff.reference("scale_layout", arranged, layout="swizzled", inverse=True, **sizes)
    assert_agree(back, scales, 0)
