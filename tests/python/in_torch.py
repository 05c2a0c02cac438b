"""Every operator in plain PyTorch, sharing nothing with opdiff. `work` is the working precision."""

import itertools
import math

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

FORMATS = {
    "e4m3fn": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}


def result_like(x, work, out_dtype=None):
    if work == torch.float64:
        return work
    return out_dtype or (torch.bfloat16 if x.itemsize == 1 else x.dtype)


def softmax(x, log=False, work=torch.float32):
    return (F.log_softmax if log else F.softmax)(x.to(work), -1).to(result_like(x, work))


def rmsnorm(x, weight, eps, residual=None, weight_offset=0, work=torch.float32):
    h = x.to(work) if residual is None else x.to(work) + residual.to(work)
    y = F.rms_norm(h, h.shape[-1:], weight.to(work) + weight_offset, eps).to(result_like(x, work))
    return y if residual is None else (y, h.to(y.dtype))


def layernorm(x, weight, bias, eps, work=torch.float32):
    y = F.layer_norm(x.to(work), x.shape[-1:], weight.to(work), bias.to(work), eps)
    return y.to(result_like(x, work))


def activate(gate, activation):
    if activation == "silu":
        return F.silu(gate)
    return F.gelu(gate, approximate="tanh" if activation == "gelu_tanh" else "none")


def glu(gate, up, activation, limit=None, work=torch.float32):
    limit = limit or math.inf
    y = activate(gate.to(work).clamp(max=limit), activation) * up.to(work).clamp(-limit, limit)
    return y.to(result_like(gate, work))


def unpack(x, axis):
    """FP4, by ml_dtypes."""
    codes = torch.stack([x & 15, x >> 4], axis).flatten(axis - 1, axis).numpy()
    return torch.from_numpy(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32))


def gemm(
    a,
    b,
    a_scale=None,
    b_scale=None,
    scaling=None,
    group_sizes=None,
    group_alignment=1,
    work=torch.float32,
):
    dtype = result_like(a, work)
    if a.dtype == torch.uint8:
        a, b = unpack(a, -1), unpack(b, -2)
    a, b = a.to(work), b.to(work)
    if scaling == "tensor":
        a, b = a * a_scale.to(work), b * b_scale.to(work)
    elif scaling:
        k, n = b.shape[-2:]
        depth = {"row": k, "block": 128, "mx": 32, "nvfp4": 16}[scaling]
        b_scale = b_scale.to(work).repeat_interleave(128 if scaling == "block" else 1, -1)[..., :n]
        a = a * a_scale.to(work).repeat_interleave(depth, -1)[..., :k]
        b = b * b_scale.repeat_interleave(depth, -2)[..., :k, :]
    if group_sizes is None:
        return (a @ b).to(dtype)
    c = torch.zeros(*a.shape[:-1], b.shape[-1], dtype=work)
    first = 0
    for group, size in enumerate(group_sizes.tolist()):
        rows = (group, slice(size)) if a.dim() == 3 else slice(first, first + size)
        c[rows] = a[rows] @ b[group]
        first += math.ceil(size / group_alignment) * group_alignment
    return c.to(dtype)


def attend(q, k, v, causal, window, scale, softcap, slopes, sinks):
    """One sequence, as [heads, len, dim]."""
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * scale
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    shift = 0 if causal == "top_left" else k.shape[1] - q.shape[1]
    behind = torch.arange(q.shape[1])[:, None] + shift - torch.arange(k.shape[1])
    if slopes is not None:
        scores = scores - slopes[:, None, None] * behind.abs()
    if causal:
        scores = scores.masked_fill((behind < 0) | (behind >= (window or math.inf)), -math.inf)
    sinks = torch.full([len(q)], -math.inf) if sinks is None else sinks
    scores = torch.cat([scores, sinks.to(q.dtype)[:, None, None].expand(*q.shape[:2], 1)], -1)
    return scores.softmax(-1).nan_to_num()[..., :-1] @ v, scores.logsumexp(-1)


def attention(
    q,
    k,
    v,
    scale,
    causal=None,
    window=None,
    softcap=None,
    alibi_slopes=None,
    sinks=None,
    lse=False,
    lse_base="e",
    cu_seqlens_q=None,
    cu_seqlens_k=None,
    kv_lens=None,
    block_table=None,
    q_scale=None,
    k_scale=None,
    v_scale=None,
    work=torch.float32,
):
    def sequences(x, factor, starts, paged):
        x = x.to(work) * (1 if factor is None else factor.to(work))
        if paged:
            pairs = zip(block_table, kv_lens, strict=True)
            return [x[pages].transpose(0, 1).flatten(1, 2)[:, :size] for pages, size in pairs]
        if starts is None:
            return list(x)
        return [x[a:b].transpose(0, 1) for a, b in itertools.pairwise(starts.tolist())]

    paged = block_table is not None
    slopes = None if alibi_slopes is None else alibi_slopes.to(work)
    results = [
        attend(*each, causal, window, scale, softcap, slopes, sinks)
        for each in zip(
            sequences(q, q_scale, cu_seqlens_q, False),
            sequences(k, k_scale, cu_seqlens_k, paged),
            sequences(v, v_scale, cu_seqlens_k, paged),
            strict=True,
        )
    ]
    outs, logs = zip(*results, strict=True)
    if cu_seqlens_q is None:
        out, log = torch.stack(outs), torch.stack(logs)
    else:
        out, log = torch.cat(outs, 1).transpose(0, 1), torch.cat(logs, 1)
    out = out.to(result_like(q, work))
    return (out, log / (math.log(2) if lse_base == "2" else 1)) if lse else out


def moe_route(
    logits,
    top_k,
    scoring="softmax",
    renormalize=False,
    scale=1,
    bias=None,
    groups=1,
    top_groups=None,
    group_score="max",
    work=torch.float32,
    excluded=-math.inf,
):
    scores = logits.to(work).softmax(-1) if scoring == "softmax" else logits.to(work).sigmoid()
    keys = (scores if bias is None else scores + bias).unflatten(-1, (groups, -1))
    best = keys.topk(2 if group_score == "top2" else 1).values.sum(-1)
    kept = F.one_hot(best.topk(top_groups or groups).indices, groups).any(1)
    ids = keys.masked_fill(~kept[..., None], excluded).flatten(1).topk(top_k).indices
    weights = scores.gather(1, ids)
    return weights / (weights.sum(-1, keepdim=True) if renormalize else 1) * scale, ids


def moe_dispatch(x, ids, experts, expert_alignment=1, work=None):
    flat = ids.flatten().long()
    counts = torch.bincount(flat[flat >= 0], minlength=experts)
    offsets = F.pad((-(-counts // expert_alignment) * expert_alignment).cumsum(0), (1, 0))
    rows = torch.full_like(flat, -1)
    y = torch.zeros(len(flat) + experts * (expert_alignment - 1), x.shape[1], dtype=torch.float64)
    for expert in range(experts):
        (slots,) = torch.where(flat == expert)
        rows[slots] = offsets[expert] + torch.arange(len(slots))
        y[rows[slots]] = x.double()[slots // ids.shape[1]]
    return y.to(work or x.dtype), rows.view_as(ids), offsets, counts


def moe_combine(x, rows, weights, scale=1, work=torch.float32):
    terms = x.to(work)[rows] * weights.to(work)[..., None]
    return (scale * torch.where(rows[..., None] < 0, 0, terms).sum(1)).to(result_like(x, work))


def quantize(x, format, scaling, block_rows=1, block_size=128, work=torch.float32):
    """FP8, with fp32 scales."""
    rows, n = x.shape
    sides = {"tensor": (rows, n), "row": (1, n), "block": (block_rows, block_size)}[scaling]
    largest = torch.finfo(FORMATS[format]).max
    maxima = F.max_pool2d(x.to(work).abs()[None], sides, ceil_mode=True)[0]
    scales = (maxima / largest).float()
    each = scales.repeat_interleave(sides[0], 0).repeat_interleave(sides[1], 1)[:rows, :n]
    codes = (x.to(work) / each).nan_to_num().clamp(-largest, largest).to(FORMATS[format])
    return codes, scales.flatten() if scaling == "tensor" else scales


def scale_layout(scales, layout, row_alignment, work=None):
    """The two transposed layouts."""
    padded = F.pad(scales, (0, 0, 0, -len(scales) % row_alignment))
    if layout == "mn_major":
        return padded.T.contiguous()
    exponents = F.pad((padded.view(torch.int32) >> 23).to(torch.uint8), (0, -scales.shape[1] % 4))
    return exponents.view(torch.int32).T.contiguous()


# Statements that between them use every option above.
FLAG = [False, True]
ALL_OF_ATTENTION = {
    "kv_groups": [1, 2],
    "causal": [None, "top_left", "bottom_right"],
    "window": [None, None, 9],
    "softcap": [None, 5],
    "alibi": FLAG,
    "sinks": FLAG,
    "lse": FLAG,
    "lse_base": ["e", 2],
    "varlen": FLAG,
    "page_size": [None, 16, 5],
    "v_dim": [None, 24],
}
GROUPED = {"groups": [None, 5], "grouping": ["contiguous", "masked"], "group_alignment": [1, 16]}
SUITES = [
    ("softmax", "bf16", {"log": FLAG}),
    ("rmsnorm", "fp16", {"residual": FLAG, "weight_offset": [0, 1], "eps": [1e-6, 0.01]}),
    ("layernorm", "fp32", {"eps": [1e-5, 0.01]}),
    ("glu", "bf16", {"activation": ["silu", "gelu", "gelu_tanh"], "limit": [None, 7]}),
    ("gemm", "fp8", {"scaling": ["tensor", "row", "block", "mx"], **GROUPED}),
    ("gemm", "fp8", {"a_dtype": ["e5m2", "e4m3fnuz"], "b_dtype": "e5m2fnuz", "scaling": "row"}),
    ("gemm", "fp4", {"scaling": ["mx", "nvfp4"], **GROUPED}),
    ("attention", "bf16", {**ALL_OF_ATTENTION, "kv_dtype": [None, "e5m2"]}),
    ("attention", "fp8", {**ALL_OF_ATTENTION, "scaling": "tensor"}),
    ("moe_dispatch", "bf16", {"experts": [8, 33], "expert_alignment": [1, 128]}),
    ("moe_combine", "bf16", {"scale": [1, 2.5]}),
    ("quantize", "bf16", {"scaling": ["tensor", "row", "block"], "block_rows": [1, 128]}),
    ("quantize", "fp16", {"scaling": "row", "format": ["e5m2", "e4m3fnuz", "e5m2fnuz"]}),
    ("scale_layout", "fp32", {"layout": ["mn_major", "packed_ue8m0"], "row_alignment": [4, 32]}),
]
SUITE_NAMES = [f"{op}-{path}" for op, path, _ in SUITES]
