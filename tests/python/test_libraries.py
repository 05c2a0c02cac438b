"""Row, quantisation and MoE kernels that others wrote, each on its path.

OPDIFF_TEST_FULL=1 runs the full tier, over ten seeds.
"""

import os
from types import SimpleNamespace

import in_torch
import pytest
import torch
import torch.nn.functional as F
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize
from torchao.prototype.mx_formats.utils import from_blocked, to_blocked
from transformers import DeepseekV3Config, LlamaConfig
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.llama import modeling_llama as llama

import opdiff

FULL = bool(os.environ.get("OPDIFF_TEST_FULL"))
PATHS = ["fp32", "bf16", "fp16"]


@pytest.fixture(params=range(10 if FULL else 1))
def passes(request):
    def check(op, function, path, **statement):
        tier = "full" if FULL else "quick"
        report = opdiff.check(op, function, path=path, tier=tier, seed=request.param, **statement)
        assert report, report

    return check


def softmax(x, log):
    return F.log_softmax(x, -1) if log else F.softmax(x, -1)


def test_softmax(passes):
    passes("softmax", softmax, PATHS, strided=True)


def test_log_softmax(passes):
    passes("softmax", softmax, ["fp32", "bf16-eager"], log=True)
    passes("softmax", softmax, "fp16-eager", log=True, where="n <= 65504")


def test_log_softmax_overflows_in_fp16_on_a_longer_row():
    x = torch.linspace(0, 0.5, 131072)[None].half()
    assert opdiff.verify("softmax", x, F.log_softmax(x, -1), "fp16-eager", log=True).kinds == [
        "non-finite"
    ]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_log_softmax_holds_its_sum_and_its_logarithm_in_16_bits(dtype):
    torch.manual_seed(0)
    x = torch.randn(64, 256).to(dtype)
    y = F.log_softmax(x, -1)
    assert not opdiff.verify("softmax", x, y, log=True)
    shifted = x.float() - x.float().amax(-1, keepdim=True)
    logarithm = shifted.exp().sum(-1, keepdim=True).to(dtype).float().log().to(dtype)
    assert ((shifted - logarithm).to(dtype) == y).float().mean() > 0.98


def test_rms_norm(passes):
    def rmsnorm(x, weight, eps):
        return F.rms_norm(x, x.shape[-1:], weight, eps)

    passes("rmsnorm", rmsnorm, PATHS, eps=[1e-6, 0.01])


def test_layer_norm(passes):
    def layernorm(x, weight, bias, eps):
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)

    passes("layernorm", layernorm, PATHS, eps=[1e-5, 0.01])


def test_gated_activations(passes):
    def glu(gate, up, activation):
        return in_torch.activate(gate, activation) * up

    passes("glu", glu, PATHS, activation=["silu", "gelu", "gelu_tanh"])


def llama_norm(x, weight, residual):
    norm = llama.LlamaRMSNorm(len(weight))
    norm.weight = torch.nn.Parameter(weight, requires_grad=False)
    return norm(x) if residual is None else (norm(x + residual), x + residual)


def test_llamas_norm_is_on_the_plain_paths(passes):
    passes("rmsnorm", llama_norm, PATHS, residual=[False, True])


def test_llamas_norm_is_not_strict():
    assert not opdiff.check("rmsnorm", llama_norm, path="bf16-strict", max_shapes=8)


def test_llamas_scaled_rope(passes):
    def rope(x, positions, scaling, factor, base):
        parameters = {"rope_type": scaling, "rope_theta": base, "factor": factor}
        if scaling != "linear":
            parameters["original_max_position_embeddings"] = 8192
        if scaling == "llama3":
            parameters |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        config = LlamaConfig(
            head_dim=x.shape[-1],
            max_position_embeddings=int(8192 * factor),
            rope_parameters=parameters,
        )
        cos, sin = llama.LlamaRotaryEmbedding(config)(x, positions[None])
        return llama.apply_rotary_pos_emb(x[None], x[None], cos, sin, unsqueeze_dim=2)[0][0]

    scalings = {"scaling": ["linear", "yarn", "llama3"], "factor": [8, 40], "base": [1e4, 5e5]}
    passes("rope", rope, ["fp32", "bf16"], pairing="half", max_shapes=48, **scalings)


def test_deepseeks_router(passes):
    def route(logits, bias):
        experts = logits.shape[1]
        config = DeepseekV3Config(
            hidden_size=experts,
            n_routed_experts=experts,
            n_group=4,
            topk_group=2,
            num_experts_per_tok=3,
        )
        router = DeepseekV3TopkRouter(config).requires_grad_(False)
        router.weight.copy_(torch.eye(experts))
        router.e_score_correction_bias.copy_(bias)
        return router(logits)[1:]

    groups = {"groups": 4, "top_groups": 2, "group_score": "top2"}
    options = {"top_k": 3, "scoring": "sigmoid", "renormalize": True, "scale": 2.5, "bias": True}
    passes("moe_route", route, ["fp32", "bf16"], **groups, **options)


def test_torchao_mx(passes):
    def quantize(x, format, scale_rounding):
        mode = ScaleCalculationMode[{"up": "RCEIL"}.get(scale_rounding, scale_rounding.upper())]
        dtype = in_torch.FORMATS.get(format, torch.float4_e2m1fn_x2)
        return to_mx(x, dtype, 32, mode)[::-1]

    options = {"format": ["e4m3fn", "e5m2", "e2m1"], "scale_rounding": ["floor", "up", "even"]}
    passes("quantize", quantize, ["fp32", "bf16"], scaling="mx", multiple_of={"n": 32}, **options)


def test_torchao_nvfp4(passes):
    def quantize(x, global_scale):
        return nvfp4_quantize(x, 16, global_scale[0])[::-1]

    passes("quantize", quantize, ["fp32", "bf16"], scaling="nvfp4", multiple_of={"n": 16})


def test_torchao_swizzle(passes):
    def swizzle(scales, inverse, rows, blocks):
        if inverse:
            return from_blocked(scales.flatten(), rows, blocks)
        return to_blocked(scales).view(-1, -(-blocks // 4) * 4)

    passes(
        "scale_layout",
        swizzle,
        "fp32",
        layout="swizzled",
        inverse=[False, True],
        scale_dtype="e4m3fn",
    )


def test_scaled_mm(passes):
    def gemm(a, b, a_scale, b_scale):
        return torch._scaled_mm(a, b, a_scale, b_scale, out_dtype=torch.bfloat16)

    passes(
        "gemm", gemm, "fp8", scaling=["tensor", "row"], trans_b=True, multiple_of={"k": 16, "n": 16}
    )


def test_gpt_oss_attention_is_eager(passes):
    def attention(q, k, v, sinks, scale):
        layer = SimpleNamespace(num_key_value_groups=1, sinks=sinks, training=False)
        return gpt_oss.eager_attention_forward(layer, q, k, v, None, scale)[0].transpose(1, 2)

    passes("attention", attention, ["fp32", "bf16-eager", "fp16-eager"], sinks=True, max_shapes=48)
