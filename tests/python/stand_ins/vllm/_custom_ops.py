"""Two of vLLM's operators: their signatures and limits, computed on the CPU."""

import torch


def rotary_embedding(positions, query, key, head_size, cos_sin_cache, is_neox):
    assert positions.dtype == torch.int64
    assert cos_sin_cache.is_contiguous()
    assert cos_sin_cache.dtype == query.dtype
    assert query.shape[1] % key.shape[1] == 0
    width = cos_sin_cache.shape[1]
    cos, sin = cos_sin_cache[positions, None].float().chunk(2, -1)
    for tensor in (query, key):
        # The kernel takes the stride between heads from the query alone.
        x = tensor.as_strided(
            (*tensor.shape[:2], head_size), (tensor.stride(0), query.stride(1), 1)
        )
        u, v = x[..., :width].chunk(2, -1) if is_neox else (x[..., 0:width:2], x[..., 1:width:2])
        u[...], v[...] = u * cos - v * sin, v * cos + u * sin


def fused_add_rms_norm(input, residual, weight, epsilon):
    assert input.stride(-1) == 1
    assert residual.is_contiguous()
    residual += input
    factor = (residual.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    input[...] = (residual * factor).to(input.dtype) * weight
