"""A Triton kernel. With no GPU, run it under TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl

import opdiff


@triton.jit
def rotate(x, cos, sin, positions, y, heads, half, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    i = tl.arange(0, BLOCK)
    inside = i < half
    angle = tl.load(positions + row // heads) * half + i
    c = tl.load(cos + angle, inside).to(tl.float32)
    s = tl.load(sin + angle, inside).to(tl.float32)
    first = row * 2 * half + i
    u = tl.load(x + first, inside).to(tl.float32)
    v = tl.load(x + first + half, inside).to(tl.float32)
    tl.store(y + first, u * c - v * s, inside)
    tl.store(y + first + half, u * s + v * c, inside)


def rope(x, positions, cos, sin, out):
    tokens, heads, dim = x.shape
    block = triton.next_power_of_2(dim // 2)
    rotate[(tokens * heads,)](x, cos, sin, positions, out, heads, dim // 2, block)


def test_rope():
    report = opdiff.check(
        "rope",
        rope,
        path="fp16",
        pairing="half",
        table=True,
        device="cuda" if torch.cuda.is_available() else "cpu",
        max_shapes=4,
        where="tokens <= 16",  # the interpreter is slow
        heads=3,
    )
    assert report, report
