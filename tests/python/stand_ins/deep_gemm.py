"""DeepGEMM's fp8_gemm_nt: its signature and limits, computed on the CPU in the same steps."""

import torch


def fp8_gemm_nt(a, b, d, c=None, recipe=None, compiled_dims="nk", disable_ue8m0_cast=False):
    (x, x_scales), (w, w_scales) = a, b
    assert (x.dtype, w.dtype, d.dtype) == (torch.float8_e4m3fn, torch.float8_e4m3fn, torch.bfloat16)
    assert all(tensor.is_contiguous() for tensor in (x, w, d, w_scales))
    assert w_scales.shape == (-(-len(w) // 128), x.shape[1] // 128)
    total = torch.zeros(d.shape)
    for j, (left, right) in enumerate(zip(x.split(128, 1), w.split(128, 1), strict=True)):
        scales = x_scales[:, j, None] * w_scales[:, j].repeat_interleave(128)[: len(w)]
        total += scales * (left.float() @ right.float().T)
    d.copy_(total)
