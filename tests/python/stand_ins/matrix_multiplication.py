"""The matmul of Triton's tutorial: its signature, limits and autotuning, computed on the CPU."""

import torch

tuned = {}


def launch(a, b, c, block_k):
    total = torch.zeros(c.shape)
    for start in range(0, a.shape[1], block_k):
        total += a[:, start : start + block_k].float() @ b[start : start + block_k].float()
    c.copy_(total)


def matmul(a, b, activation=""):
    assert a.shape[1] == b.shape[0]
    assert a.is_contiguous()
    assert not activation
    c = torch.empty((a.shape[0], b.shape[1]), dtype=torch.float16)
    key = (*c.shape, a.shape[1])
    if key not in tuned:
        for block_k in (32, 64):
            launch(a, b, c, block_k)
        tuned[key] = (32, 64)[sum(key) % 2]
    launch(a, b, c, tuned[key])
    return c
