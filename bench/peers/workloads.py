"""Each operator in PyTorch: a kernel to judge, and the fastest ways that we know to check it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from timing import Sides

import opdiff

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class Workload:
    op: str
    sizes: str  # their names, in the order in which `inputs` takes them
    inputs: Callable  # of a function that draws a tensor, and the sizes
    kernel: Callable
    # On fp64 copies, which they may overwrite. By default, the kernel itself.
    forms: Sequence[Callable] = ()
    statement: dict = field(default_factory=dict)
    widens: bool = True  # false if the operator only moves bits

    def draw(self, sizes, path="bf16"):
        return self.inputs(lambda *shape: torch.randn(shape, dtype=DTYPES[path]), *sizes)

    def widened(self, inputs):
        return [x.double() if self.widens and x.is_floating_point() else x for x in inputs]

    def by_hand(self, form, inputs, result):
        assert_close(result, form(*self.widened(inputs)))

    def verifying(self, inputs, alone=False):
        def verify():
            report = opdiff.verify(self.op, inputs, result, **self.statement)
            assert report, report

        result = self.kernel(*inputs)
        forms = self.forms or [self.kernel]
        wide = self.widened(inputs) if alone else []
        return Sides(
            verify,
            [partial(self.by_hand, form, inputs, result) for form in forms],
            [partial(form, *wide) for form in forms if alone],
        )


def assert_close(results, expected):
    """In the result's own format, and too loosely to fail, since the message would take time."""
    if not isinstance(results, tuple):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        if result.itemsize == 1:
            (result.view(torch.uint8) != wanted.to(result.dtype).view(torch.uint8)).any()
        else:
            torch.testing.assert_close(result, wanted.to(result.dtype), rtol=0.02, atol=1e6)


def at_least_fp32(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def angles_of(x, positions):
    half = x.shape[-1] // 2
    return positions[:, None, None] * 10000.0 ** (-torch.arange(half, dtype=x.dtype) / half)


def rope_half(x, positions):
    """In place, as is the next."""
    angles = angles_of(x, positions)
    u, v, cos, sin = *x.chunk(2, -1), angles.cos(), angles.sin()
    kept = u * sin
    u.mul_(cos).addcmul_(v, sin, value=-1)
    torch.addcmul(kept, v, cos, out=v)
    return x


def rope_interleaved(x, positions):
    angles = angles_of(x, positions)
    x = x.contiguous()
    torch.view_as_complex(x.unflatten(-1, (-1, 2))).mul_(torch.complex(angles.cos(), angles.sin()))
    return x


def rope(pairing, form):
    def kernel(x, positions):
        return form(x.to(torch.float32, copy=True), positions).to(x.dtype)

    def inputs(draw, tokens, heads, dim):
        return draw(tokens, heads, dim), torch.arange(7, 7 + tokens)

    return Workload("rope", "tokens heads dim", inputs, kernel, [form], {"pairing": pairing})


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention_inputs(draw, batch, heads, q_len, kv_len, dim):
    return [draw(batch, heads, length, dim) for length in (q_len, kv_len, kv_len)]


def softmax_in_place(x):
    return torch.softmax(x, -1, out=x)


def rmsnorm(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def rmsnorm_in_place(x, weight):
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return x.mul_(squares.div_(x.shape[-1]).add_(1e-6).rsqrt_()).mul_(weight)


def layernorm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def layernorm_in_place(x, weight, bias):
    return rmsnorm_in_place(x.sub_(x.mean(-1, keepdim=True)), weight).add_(bias)


def swiglu(gate, up):
    return F.silu(gate) * up


def swiglu_in_place(gate, up):
    return F.silu(gate, inplace=True).mul_(up)


def quantize(x):
    scales = x.abs().amax(-1, keepdim=True).float().div_(448).clamp_(min=2**-100)
    return (at_least_fp32(x) / scales).to(torch.float8_e4m3fn), scales


def quantize_in_place(x):
    scales = torch.maximum(x.amax(-1, keepdim=True), x.amin(-1, keepdim=True).neg_()).div_(448)
    return x.div_(scales), scales


def scale_layout(scales):
    return F.pad(scales.T, (0, -len(scales) % 4)).contiguous()


def moe_route(logits):
    weights, ids = at_least_fp32(logits).softmax(-1).topk(2)
    return weights, ids.int()


def moe_dispatch(x, ids):
    order = ids.flatten().argsort(stable=True)
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order))).view_as(ids)
    counts = ids.flatten().bincount(minlength=8)
    offsets = F.pad(counts.cumsum(0), (1, 0))
    return x.index_select(0, order // ids.shape[1]), rows.int(), offsets.int(), counts.int()


def dispatch_inputs(draw, tokens, top_k, n):
    return draw(tokens, n), torch.rand(tokens, max(top_k, 8)).topk(top_k).indices.int()


def moe_combine(x, rows, weights):
    wide = at_least_fp32(x)
    return F.embedding_bag(rows, wide, per_sample_weights=weights, mode="sum").to(x.dtype)


def combine_inputs(draw, tokens, top_k, n):
    rows = torch.randperm(tokens * top_k, dtype=torch.int32).view(tokens, top_k)
    return draw(tokens * top_k, n), rows, torch.rand(tokens, top_k)


def rowwise(op, ranks, kernel, *forms, **statement):
    def inputs(draw, rows, n):
        return [draw(*(rows, n)[-rank:]) for rank in ranks]

    return Workload(op, "rows n", inputs, kernel, forms, statement)


WORKLOADS = {
    "gemm": Workload("gemm", "m n k", lambda draw, m, n, k: (draw(m, k), draw(k, n)), torch.matmul),
    "attention": Workload(
        "attention",
        "batch heads q_len kv_len dim",
        attention_inputs,
        attention,
        statement={"causal": "top_left"},
    ),
    "rope half": rope("half", rope_half),
    "rope interleaved": rope("interleaved", rope_interleaved),
    "softmax": rowwise("softmax", [2], lambda x: x.softmax(-1), softmax_in_place),
    "rmsnorm": rowwise("rmsnorm", [2, 1], rmsnorm, rmsnorm_in_place, rmsnorm),
    "layernorm": rowwise("layernorm", [2, 1, 1], layernorm, layernorm_in_place, layernorm),
    "glu": rowwise("glu", [2, 2], swiglu, swiglu_in_place),
    "quantize": rowwise("quantize", [2], quantize, quantize_in_place, scaling="row"),
    "scale_layout": Workload(
        "scale_layout",
        "rows blocks",
        lambda _, rows, blocks: [torch.rand(rows, blocks)],
        scale_layout,
        widens=False,
    ),
    "moe_route": Workload(
        "moe_route", "tokens experts", lambda draw, *sizes: [draw(*sizes)], moe_route
    ),
    "moe_dispatch": Workload(
        "moe_dispatch",
        "tokens top_k n",
        dispatch_inputs,
        moe_dispatch,
        statement={"unrouted": False},
        widens=False,
    ),
    "moe_combine": Workload(
        "moe_combine", "tokens top_k n", combine_inputs, moe_combine, statement={"unrouted": False}
    ),
}
