"""NaN, infinity, empty tensors and zeros never yield a pass that was not earned."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdiff

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, Y = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
FILLS = {"nan": np.nan, "inf": np.inf, "zero": 0.0}
each_fill = pytest.mark.parametrize("fill", FILLS.values(), ids=FILLS.keys())
CALLS = {
    "gemm": ((X, Y), {}),
    "attention": (tuple(t.reshape(1, 2, 16, 32) for t in (X, Y, X + Y)), {}),
    "rope": ((X.reshape(16, 2, 32), np.arange(16)), {"pairing": "half"}),
    "softmax": ((X,), {}),
    "rmsnorm": ((X, Y[0]), {}),
    "layernorm": ((X, Y[0], Y[1]), {}),
    "glu": ((X, Y), {}),
}


def verdict_on_the_reference(op, inputs, **options):
    result = opdiff.reference(op, inputs, **options).astype(np.float32)
    return opdiff.verify(op, inputs, result, **options).verdict


@each_fill
@pytest.mark.parametrize("op", CALLS)
def test_verify(op, fill):
    inputs, options = CALLS[op]
    assert verdict_on_the_reference(op, inputs, **options) == "passed"
    assert opdiff.verify(op, inputs, np.full_like(inputs[0], fill), **options).verdict == "failed"
    spoilt = np.full_like(inputs[0], fill)
    assert verdict_on_the_reference(op, (spoilt, *inputs[1:]), **options) == "unjudged"
    if fill != 0:
        spoilt.flat[-1] = 1
        assert verdict_on_the_reference(op, (spoilt, *inputs[1:]), **options) == "unjudged"
    with pytest.raises(opdiff.UsageError, match="is empty"):
        opdiff.verify(op, [t[:0] for t in inputs], inputs[0][:0], **options)


def test_a_reference_that_overflows_everywhere_shows_nothing():
    a, b = X * np.float32(1e30), Y * np.float32(1e30)
    report = opdiff.verify("gemm", (a, b), opdiff.reference("gemm", (a, b)).astype(np.float32))
    assert report.verdict == "unjudged"
    assert "the right c has no finite element" in report.cause


def test_a_few_nans_and_a_mask_leave_enough_to_judge():
    x = X.copy()
    x[3] = np.nan
    assert verdict_on_the_reference("gemm", (x, Y)) == "passed"

    def mask(x):
        return np.where(x > -1, -np.inf, 0).astype(x.dtype)

    assert opdiff.compare(mask, mask, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.nan,
        lambda x: x * np.inf,
        lambda x: x * 1e30 * 1e30,
        lambda x: x * 0,
        lambda x: (x * 2, x * np.nan),
        lambda x: np.where(x > 1, x * np.nan, x * 0),
        lambda x: np.where(x > -1, x * np.nan, x * 2),
    ],
)
def test_compare(function):
    assert opdiff.compare(function, function, X).verdict == "unjudged"
    assert opdiff.compare(function, lambda x: x * 2, X).verdict == "failed"


def test_compare_needs_elements():
    assert opdiff.compare(lambda x: x[:0], np.exp, X).verdict == "failed"
    with pytest.raises(opdiff.UsageError, match="returns nothing"):
        opdiff.compare(lambda x: x[:0], lambda x: x[:0], X)
    with pytest.raises(opdiff.UsageError, match="is empty"):
        opdiff.compare(np.exp, np.exp, X[:0])


@each_fill
def test_check(fill):
    report = opdiff.check(
        "softmax", lambda x: np.full_like(x, fill), path="fp32", rows=3, n=33, framework="numpy"
    )
    assert report.verdict == "failed"
    assert report.counts["passed"] == 0


PLUGIN = """
#include <math.h>
#include <opdiff/plugin.h>

static int run(const opdiff_call* call) {
  for (int i = 0; i < 64; ++i) ((float*)opdiff_data(call, "c"))[i] = FILL;
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32 m=8 n=8 k=8", run})
"""


@pytest.mark.parametrize("fill", ["NAN", "INFINITY", "0"])
def test_each_command_fails_such_a_plugin(opdiff_command, tmp_path, fill):
    include = Path(__file__).parents[2] / "targets/plugin/include"
    flags = ["-shared", "-fPIC", "-I", include, f"-DFILL={fill}", "-o", tmp_path / "k.so"]
    subprocess.run(["cc", "-xc", "-", *flags], input=PLUGIN, text=True, check=True)
    for command in ("run", "bench", "signoff --budget 99%", "calibrate t.toml --admit-unexplained"):
        done = opdiff_command(*command.split(), "--target", "k.so")
        assert done.returncode == 1, done.stdout + done.stderr
    assert opdiff_command("gate", "init", "--target", "./k.so").returncode == 0
    assert opdiff_command("gate", "record", "gate.toml", "--reason", "first").returncode == 1


def test_a_case_that_only_overflows_passes_nowhere(opdiff_command, tmp_path):
    case = "gemm path=fp16 m=30 n=30 k=3 alpha=1e30"
    for command in ("run", "bench"):
        done = opdiff_command(command, "--target", "cpu", "--case", case)
        assert done.returncode == 2, done.stdout
        assert "no finite element" in done.stdout
    gate = f'baseline = "baseline"\n[[suite]]\nname = "s"\ntarget = "cpu"\ncases = "{case}"\n'
    (tmp_path / "gate.toml").write_text(gate)
    done = opdiff_command("gate", "record", "gate.toml", "--reason", "first")
    assert done.returncode == 2
    assert "none of its cases could have failed" in done.stdout


def test_files(opdiff_command, tmp_path):
    opdiff_command("export", "cases", "--format", "npz", "--case", "gemm path=fp32 m=32 n=32 k=8")
    (name,) = (tmp_path / "cases/inputs").iterdir()
    for output, status in [*((np.full_like(X, fill), 1) for fill in FILLS.values()), (X[:0], 2)]:
        np.save(tmp_path / "cases/outputs" / name.stem, output)
        assert opdiff_command("check", "cases").returncode == status


@pytest.mark.parametrize(
    ("output", "status"),
    [("b''", 2), ("bytes(200000)", 2), (r"b'\0\0\xc0\x7f' * 99", 2), ("b'!' * 99", 2), ("b'1'", 0)],
)
def test_a_baseline_needs_an_output(opdiff_command, tmp_path, output, status):
    (tmp_path / "a.prompt").write_text("a")
    (tmp_path / "engine.py").write_text(f"import os; os.fdopen(1, 'wb').write({output})")
    (tmp_path / "gate.toml").write_text(
        'baseline = "baseline"\n[[suite]]\nname = "s"\ncases = "a.prompt"\n'
        f'command = ["{sys.executable}", "-S", "engine.py"]\n'
    )
    done = opdiff_command("gate", "record", "gate.toml", "--reason", "first")
    assert done.returncode == status, done.stdout + done.stderr
    assert ("every output is empty" in done.stdout) == (status == 2)
    assert (tmp_path / "baseline").exists() == (status == 0)


@pytest.mark.parametrize(
    ("reference", "target", "status"),
    [
        (Y, Y, 0),
        *((Y, np.full_like(Y, fill), 1) for fill in FILLS.values()),
        (Y * np.nan, Y * np.nan, 2),
        (Y * np.inf, Y * np.inf, 2),
        (Y, Y[:0], 2),
        (Y[:0], Y, 2),
        (Y[:0], Y[:0], 0),
    ],
)
def test_trace(opdiff_command, tmp_path, reference, target, status):
    np.savez(tmp_path / "reference.npz", layer0=X, layer1=reference)
    np.savez(tmp_path / "target.npz", layer0=X, layer1=target)
    done = opdiff_command("trace", "reference.npz", "target.npz")
    assert done.returncode == status, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("metric", "before", "after", "status"),
    [
        ("acc", 0, 0, 2),
        ("acc", 0.5, 0, 1),
        ("acc", 0.5, "nan", 2),
        ("perplexity", "inf", 12, 2),
        ("perplexity", 12, 0, 2),
        ("perplexity", 0, 0, 2),
        ("wer", 0.2, 0, 2),
        ("wer", 0, 0, 0),
    ],
)
def test_quality(opdiff_command, tmp_path, metric, before, after, status):
    for name, score in (("before.csv", before), ("after.csv", after)):
        (tmp_path / name).write_text(metric + f"\n{score}" * 3)
    done = opdiff_command("quality", "before.csv", "after.csv", "--allow", "1%")
    assert done.returncode == status, done.stdout + done.stderr
