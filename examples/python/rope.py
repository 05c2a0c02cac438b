"""A NumPy kernel for the command line: opdiff run --target rope.py:rope"""

import numpy as np

import opdiff


@opdiff.kernel("rope", path=["fp32", "bf16"], pairing="half", base=[10000, 500000])
def rope(x, positions, base):
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * base ** (-np.arange(half) / half)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    u, v = np.split(x.astype(np.float32), 2, axis=-1)
    return np.concatenate([u * cos - v * sin, u * sin + v * cos], axis=-1).astype(x.dtype)
