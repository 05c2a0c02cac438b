"""Every operator and every way in, on shapes, formats and layouts that have no goal."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from timing import Row, Sides, run, timed
from workloads import WORKLOADS, assert_close, swiglu, swiglu_in_place

import opdiff

KINDS = "tiny", "odd", "skinny", "large"
BY_ROWS = (3, 40), (1021, 1543), (1, 131072), (2048, 4096)
BY_TOKENS = (3, 2, 40), (509, 3, 1543), (1, 8, 7168), (2048, 2, 2048)
SIZES = {
    "gemm": ((5, 19, 32), (509, 771, 1031), (1, 4096, 4096), (1024, 3072, 1024)),
    "attention": (
        (1, 2, 9, 9, 32),
        (3, 5, 331, 331, 72),
        (1, 32, 1, 2048, 128),
        (2, 8, 1024, 1024, 64),
    ),
    "rope": ((3, 2, 32), (1021, 7, 96), (1, 64, 128), (8192, 8, 128)),
    "scale_layout": ((5, 3), (1021, 57), (1, 448), (32768, 224)),
    "moe_route": ((3, 8), (1021, 61), (1, 256), (32768, 256)),
    "moe_dispatch": BY_TOKENS,
    "moe_combine": BY_TOKENS,
}


def transposed(x):
    return x.mT.contiguous().mT if x.ndim > 1 else x


def padded(x):
    return torch.cat([x, x[..., :8]], -1)[..., : x.shape[-1]]


def verifying(workload, sizes, path="bf16", layout=lambda x: x):
    return workload.verifying([layout(x) for x in workload.draw(sizes, path)])


def shapes_of(workload, report):
    """The sizes of each case in a JSON report."""
    cases = [case["case"] for case in json.loads(report)["sections"][0]["cases"]]
    settings = [dict(word.split("=") for word in case.split()[1:]) for case in cases]
    return [[int(each.get(size, 2)) for size in workload.sizes.split()] for each in settings]


def loop(workload, report, path="bf16"):
    """The check by hand, on Gaussian inputs of the same shapes as the report's."""

    def by_hand(form):
        for sizes in shapes:
            inputs = workload.draw(sizes, path)
            workload.by_hand(form, inputs, workload.kernel(*inputs))

    shapes = shapes_of(workload, report)
    return [partial(by_hand, form) for form in workload.forms or [workload.kernel]]


def checking(workload):
    def check():
        report = opdiff.check(workload.op, workload.kernel, path="bf16", **workload.statement)
        assert report, report
        return report

    return Sides(check, loop(workload, check().to_json()))


def comparing(sizes):
    def compare():
        report = opdiff.compare(swiglu, swiglu, inputs)
        assert report, report

    def by_hand():
        assert_close(swiglu(*inputs), swiglu_in_place(*(x.double() for x in inputs)))

    inputs = WORKLOADS["glu"].draw(sizes)
    return Sides(compare, [by_hand])


def through_the_command(build, workload, path, *options):
    """opdiff's time includes its start, and PyTorch's does not."""
    words = build / "opdiff", "run", "--op", workload.op, "--path", path, *options
    return Sides(partial(timed, *words), loop(workload, run(*words, "--json", "-"), path))


def through_googletest(build):
    statement = {"axes": {"b": "n k"}, "multiple_of": {"k": 4}}
    report = opdiff.check("gemm", lambda a, b: a @ b.T, path="fp32", **statement)
    return Sides(
        partial(timed, build / "opdiff_example_test"),
        loop(WORKLOADS["gemm"], report.to_json(), "fp32"),
    )


def through_files(build, step):
    """Beside a script that saves Gaussian inputs, or loads them with their results to check."""
    gemm, scratch = WORKLOADS["gemm"], tempfile.TemporaryDirectory()

    def export(name="again"):
        folder = Path(scratch.name, name)
        shutil.rmtree(folder, ignore_errors=True)
        options = "--op", "gemm", "--path", "bf16", "--format", "safetensors"
        return timed(build / "opdiff", "export", folder, *options)

    def save():
        folder = Path(scratch.name, "again")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for i, sizes in enumerate(shapes):
            save_file(dict(zip("ab", gemm.draw(sizes), strict=True)), folder / str(i))

    def load():
        for file in files:
            inputs, result = load_file(file), load_file(cases / "outputs" / file.name)["c"]
            gemm.by_hand(gemm.kernel, (inputs["a"], inputs["b"]), result)

    export("cases")
    cases = Path(scratch.name, "cases")
    files = sorted((cases / "inputs").iterdir())
    for file in files:
        inputs = load_file(file)
        save_file({"c": inputs["a"] @ inputs["b"]}, cases / "outputs" / file.name)
    shapes = shapes_of(gemm, run(build / "opdiff", "check", cases, "--json", "-"))
    if step == "export":
        return Sides(export, [save])
    return Sides(lambda: timed(build / "opdiff", "check", Path(scratch.name, "cases")), [load])


def text_of(sizes):
    return "x".join(map(str, sizes))


def verified(name, workload):
    shapes = dict(zip(KINDS, SIZES.get(workload.op, BY_ROWS), strict=True))
    for kind, sizes in shapes.items():
        yield Row(f"verify {name}, {kind} {text_of(sizes)}", partial(verifying, workload, sizes))
    large = shapes["large"]
    for path in ("fp16", "fp32") if workload.op != "scale_layout" else ():
        yield Row(f"verify {name}, large in {path}", partial(verifying, workload, large, path))
    for layout in transposed, padded:
        sides = partial(verifying, workload, large, layout=layout)
        yield Row(f"verify {name}, large and {layout.__name__}", sides)
    tenfold = 10 * large[0], *large[1:]
    yield Row(f"verify {name}, tenfold {text_of(tenfold)}", partial(verifying, workload, tenfold))


def rows(build):
    for name, workload in WORKLOADS.items():
        yield from verified(name, workload)
        yield Row(f"check {name}, quick tier", partial(checking, workload))
    for kind, sizes in zip(KINDS, BY_ROWS, strict=True):
        yield Row(f"compare swiglu, {kind} {text_of(sizes)}", partial(comparing, sizes))
    for name, workload in WORKLOADS.items():
        settings = [
            f"--set={key}={str(value).lower()}" for key, value in workload.statement.items()
        ]
        path = "fp32" if workload.op == "scale_layout" else "bf16"
        sides = partial(through_the_command, build, workload, path, "--target=cpu", *settings)
        yield Row(f"command {name}, quick tier", sides)
    plugin = f"--target={build / 'libopdiff_example_plugin.so'}"
    sides = partial(through_the_command, build, WORKLOADS["gemm"], "fp32", plugin)
    yield Row("plugin gemm, quick tier", sides)
    yield Row("googletest gemm, quick tier", partial(through_googletest, build))
    for step in "export", "check":
        yield Row(f"files gemm, {step}", partial(through_files, build, step))
