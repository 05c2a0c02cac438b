"""The rows that have a goal, all in bf16."""

import sys
from functools import partial

import torch
from timing import Row, Sides, benchmark, timed
from workloads import WORKLOADS, assert_close

VERIFIED = [
    ("gemm", (2048, 2048, 2048), "2x"),
    ("attention", (1, 8, 2048, 2048, 128), "2x alone, under 64 MiB"),
    ("rope half", (4096, 32, 128), "5x"),
    ("rope interleaved", (4096, 32, 128), "5x"),
    *((name, (4096, 4096), "5x") for name in ("softmax", "rmsnorm", "layernorm", "glu")),
]
SMALL_CASE = """
import torch
a, b = torch.randn(2, 64, 64, dtype=torch.bfloat16)
torch.testing.assert_close(a @ b, (a.double() @ b.double()).bfloat16(), rtol=0.02, atol=1)
"""


def verifying(workload, sizes):
    return workload.verifying(
        workload.draw(sizes), alone=workload.op in ("gemm", "attention", "rope")
    )


def comparing(build):
    reference = torch.randn(4096, 32, 128, dtype=torch.float64)
    forms = [partial(assert_close, reference.bfloat16(), reference)]
    return Sides(benchmark(build, "compare/rope"), forms)


def generating(build):
    shape = 4096, 4096
    forms = [
        lambda: torch.randn(shape, dtype=torch.bfloat16),
        lambda: torch.randn(shape).bfloat16(),
    ]
    return Sides(benchmark(build, "draw/normal"), forms)


def starting_cold(build):
    case = "gemm path=bf16 m=64 n=64 k=64"
    return Sides(
        partial(timed, build / "opdiff", "run", "--target", "cpu", "--case", case),
        [partial(timed, sys.executable, "-c", SMALL_CASE)],
    )


def probing(build):
    """Both sides make the inputs and judge every element. Neither's time includes a kernel's."""

    def by_hand():
        a, b = torch.randint(-1, 2, (2, 8192, 8192), dtype=torch.bfloat16)
        assert_close(result, a.double() @ b.double())

    result = torch.ones(8192, 8192, dtype=torch.bfloat16)
    return Sides(benchmark(build, "probe/gemm"), [by_hand])


def emulating(build):
    return Sides(benchmark(build, "h100-tensor-core/bf16"), operations=256**3)


def rows(build):
    for name, sizes, goal in VERIFIED:
        title = f"verify {name} {'x'.join(map(str, sizes))}"
        yield Row(title, partial(verifying, WORKLOADS[name], sizes), goal)
    yield Row("comparing 16M elements", partial(comparing, build), "10x, under 8 MiB")
    yield Row("generating 16M inputs", partial(generating, build), "5x")
    yield Row("one small case from a cold start", partial(starting_cold, build), "25x")
    yield Row("exact probe of gemm 8192x8192x8192", partial(probing, build), "20x")
    yield Row("emulated H100 gemm, on one core", partial(emulating, build), "2 G/s")
