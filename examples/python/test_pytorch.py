"""PyTorch kernels under pytest: a whole suite, a test for each case, and tensors of one's own."""

import torch
import torch.nn.functional as F

import opdiff
import opdiff.testing


def test_matmul():
    report = opdiff.check("gemm", torch.matmul, path="bf16")
    assert report, report


def attention(q, k, v, causal, scale):
    return F.scaled_dot_product_attention(
        q, k, v, is_causal=bool(causal), scale=scale, enable_gqa=True
    )


test_attention = opdiff.testing.suite(
    "attention",
    attention,
    path="bf16",
    causal=[None, "top_left"],
    kv_groups=[1, 4],
    dim=64,
    max_shapes=6,
)


def test_my_own_tensors():
    torch.manual_seed(0)
    x, layer = torch.randn(64, 512).half(), torch.nn.Linear(512, 256).half()
    report = opdiff.verify("gemm", (x, layer.weight), layer(x), bias=layer.bias, axes={"b": "n k"})
    assert report, report
