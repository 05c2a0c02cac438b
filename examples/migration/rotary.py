"""The new kernel of docs/migration.md. It is sound, and can be called wrongly."""

import torch

import opdiff


@opdiff.kernel("rope", path="bf16", pairing=["half", "interleaved"], dim=64, base=100000)
def rope(x, positions, pairing):
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * 100000.0 ** (-torch.arange(half) / half)
    if pairing == "half":
        first, second = slice(0, half), slice(half, None)
    else:
        first, second = slice(0, None, 2), slice(1, None, 2)
    u, v, y = x[..., first].float(), x[..., second].float(), torch.empty_like(x)
    y[..., first] = u * angles.cos() - v * angles.sin()
    y[..., second] = u * angles.sin() + v * angles.cos()
    return y
