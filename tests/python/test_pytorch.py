"""Kernels that others wrote. OPDIFF_TEST_FULL=1 runs the full tier, over ten seeds."""

import os

import pytest
import torch
import torch.nn.functional as F
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

import opdiff

FULL = bool(os.environ.get("OPDIFF_TEST_FULL"))
TIER = "full" if FULL else "quick"
on_each_path = pytest.mark.parametrize("path", ["fp32", "bf16", "fp16"])
on_each_seed = pytest.mark.parametrize("seed", range(10 if FULL else 1))


@on_each_path
@on_each_seed
def test_matmul(path, seed):
    report = opdiff.check("gemm", torch.matmul, path=path, tier=TIER, seed=seed)
    assert report, report


@on_each_path
@on_each_seed
def test_attention(path, seed):
    report = opdiff.check(
        "attention", F.scaled_dot_product_attention, path=path, tier=TIER, seed=seed
    )
    assert report, report


@on_each_path
def test_attention_with_its_options(path):
    def attention(q, k, v, causal, scale):
        return F.scaled_dot_product_attention(
            q, k, v, is_causal=bool(causal), scale=scale, enable_gqa=True
        )

    options = {
        "causal": [None, "top_left"],
        "scale": [None, 0.3],
        "kv_groups": [1, 3],
        "strided": True,
    }
    report = opdiff.check("attention", attention, path=path, tier=TIER, **options)
    assert report, report


def test_equal_probabilities_from_a_cheap_exp():
    case = "attention path=fp16 batch=1 heads=3 q_len=65 kv_len=32 dim=192 inputs=tiny seed=1"
    report = opdiff.check("attention", F.scaled_dot_product_attention, case=case)
    assert report, report


def llama_rope(x, positions, k, base):
    config = LlamaConfig(
        head_dim=x.shape[-1], rope_parameters={"rope_type": "default", "rope_theta": base}
    )
    cos, sin = LlamaRotaryEmbedding(config)(x, positions[None])
    q, k = apply_rotary_pos_emb(x[None], k[None], cos, sin, unsqueeze_dim=2)
    return q[0], k[0]


LLAMA = {"pairing": "half", "base": [10000, 500000], "kv_heads": 2}


@on_each_path
def test_llamas_rotary_code_is_on_the_plain_paths(path):
    report = opdiff.check("rope", llama_rope, path=path, tier=TIER, **LLAMA)
    assert report, report


@pytest.mark.parametrize("path", ["bf16-strict", "fp16-strict"])
def test_llamas_rotary_code_is_not_strict(path):
    report = opdiff.check("rope", llama_rope, path=path, max_shapes=8, **LLAMA)
    assert (report.kinds, report.advice) == (["precision"], f"path={path[:4]}")
