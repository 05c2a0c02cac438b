"""An operator that opdiff lacks, judged against the user's own reference."""

import torch
import torch.nn.functional as F

import opdiff


def reference(x, gate, weight):
    normalised = x * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6).to(x.dtype)
    return normalised * weight * F.silu(gate)


def fused(x, gate, weight):
    """The kernel under test."""
    return (F.rms_norm(x.float(), x.shape[-1:], weight.float(), 1e-6) * F.silu(gate.float())).to(
        x.dtype
    )


def test_gated_norm():
    torch.manual_seed(0)
    inputs = torch.randn(64, 1000), torch.randn(64, 1000), torch.randn(1000)
    report = opdiff.compare(fused, reference, inputs, path="bf16")
    assert report, report
