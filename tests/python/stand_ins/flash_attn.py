"""FlashAttention's signatures and limits, computed on the CPU in the same steps."""

import torch


def flash_attn_func(
    q,
    k,
    v,
    dropout_p=0.0,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    deterministic=False,
    return_attn_probs=False,
):
    assert q.dtype in (torch.float16, torch.bfloat16)
    assert all(x.stride(-1) == 1 for x in (q, k, v))
    assert q.shape[3] <= 256
    assert q.shape[2] % k.shape[2] == 0
    assert not any([dropout_p, softcap, alibi_slopes, return_attn_probs])
    dtype, groups = q.dtype, q.shape[2] // k.shape[2]
    q, k, v = (x.transpose(1, 2).float() for x in (q, k, v))
    k, v = (x.repeat_interleave(groups, 1) for x in (k, v))
    scores = q @ k.mT * (softmax_scale or q.shape[3] ** -0.5)

    # The diagonal ends in the bottom right corner.
    ahead = torch.arange(k.shape[2]) - torch.arange(q.shape[2])[:, None] - k.shape[2] + q.shape[2]
    left, right = window_size[0], 0 if causal else window_size[1]
    scores[..., ((ahead > right) & (right >= 0)) | ((ahead < -left) & (left >= 0))] = -torch.inf
    weights = (scores - scores.amax(-1, keepdim=True).nan_to_num(neginf=0)).exp()
    total = weights.sum(-1, keepdim=True)
    out = weights.to(dtype).float() @ v / torch.where(total > 0, total, 1)
    return out.transpose(1, 2).to(dtype).contiguous()


def flash_attn_with_kvcache(
    q, k_cache, v_cache, k=None, v=None, cache_seqlens=None, block_table=None, softmax_scale=None
):
    assert k_cache.shape[1] % 256 == 0
    assert (cache_seqlens.dtype, block_table.dtype) == (torch.int32, torch.int32)
    outs = []
    for query, pages, length in zip(q, block_table, cache_seqlens, strict=True):
        keys, values = (cache[pages].flatten(0, 1)[None, :length] for cache in (k_cache, v_cache))
        outs.append(flash_attn_func(query[None], keys, values, softmax_scale=softmax_scale))
    return torch.cat(outs)
