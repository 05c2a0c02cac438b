"""Functions in a worker: isolate=True, and --target FILE.py:FUNCTION."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import opdiff

LIMITS = {"path": "fp32", "framework": "numpy", "isolate": True, "m": [3, 4], "n": 5, "k": 8}


def cases_of(report):
    return json.loads(report.to_json())["sections"][0]["cases"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: ctypes.string_at(0), "Segmentation fault"),
        (lambda: os.abort(), "Aborted"),
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: time.sleep(100), "hangs: no answer within 2 s"),
        (lambda: 1 / 0, "raises ZeroDivisionError"),
    ],
)
def test_a_fault_costs_one_case(fault, words, tmp_path):
    def gemm(a, b):
        if a.shape[0] == 4 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            fault()
        return a @ b

    report = opdiff.check("gemm", gemm, timeout=2, **LIMITS)
    assert report.kinds == ["crash"]
    assert words in report.cause
    assert report.counts["failed"] == 1
    assert report.counts["passed"] > 10


def test_a_poisoned_context_is_replaced(tmp_path):
    def gemm(a, b):
        import torch

        def lost():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        if not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, lost
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return a @ b

    report = opdiff.check("gemm", gemm, **{**LIMITS, "framework": "torch"})
    assert "illegal memory access" in report.cause
    assert report.counts["failed"] == 1


def test_the_findings_are_those_of_the_same_process():
    def gemm(a, b, out):
        if a.shape[0] == 3 and a.min() > 0:
            raise opdiff.Unsupported("no")
        out[...] = a[:, :-1] @ b[:-1]

    apart, together = (
        cases_of(opdiff.check("gemm", gemm, **{**LIMITS, "isolate": i})) for i in (True, False)
    )
    assert [{**case, "seconds": 0} for case in apart] == [
        {**case, "seconds": 0} for case in together
    ]


def test_a_kernel_that_never_returns_is_given_up_on():
    report = opdiff.check(
        "gemm", lambda a, b: os.abort(), path="fp32", framework="numpy", isolate=True
    )
    assert (report.verdict, report.counts["failed"]) == ("failed", 16)


def test_misuse_crosses_back():
    with pytest.raises(opdiff.UsageError, match="must take 2 tensors"):
        opdiff.check("gemm", lambda a: a, **LIMITS)
    with open(__file__) as file, pytest.raises(opdiff.UsageError, match="cannot be sent"):
        opdiff.check("gemm", lambda a, b, lock=(i for i in file): a, **LIMITS)


@pytest.mark.parametrize("isolate", [False, True])
def test_ctrl_c_ends_the_run_and_its_worker(isolate):
    program = f"""
import os, sys, time, opdiff
def gemm(a, b):
    print(os.getpid(), file=sys.stderr, flush=True)
    time.sleep(100)
opdiff.check("gemm", gemm, path="fp32", isolate={isolate})
"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        process = int(run.stderr.readline())
        os.killpg(run.pid, signal.SIGINT)
        assert run.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert not os.path.exists(f"/proc/{process}")


def test_a_triton_kernel_in_a_script_can_be_isolated(tmp_path):
    example = os.path.join(os.path.dirname(__file__), "../../examples/python/test_triton.py")
    with open(example) as file:
        script = file.read().replace("heads=3,", "heads=1, isolate=True,") + "test_rope()\n"
    assert "isolate" in script
    (tmp_path / "script.py").write_text(script)
    subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        check=True,
    )


KERNELS = """
import opdiff
from helper import product
print("loading")

def plain(a, b):
    return product(a, b.T)

def wrong(a, b, alpha):
    return product(a, b.T)

@opdiff.kernel("gemm", path="fp32", where=lambda s: s.m == s.n)
def square(a, b):
    assert a.shape[0] == b.shape[1]
    return a @ b
"""


@pytest.fixture
def _kernels(tmp_path):
    (tmp_path / "some where").mkdir()
    (tmp_path / "some where/mine.py").write_text(KERNELS)
    (tmp_path / "some where/helper.py").write_text("def product(a, b): return a @ b")
    (tmp_path / "broken.py").write_text("import no_such_module")


@pytest.mark.usefixtures("_kernels")
def test_a_file_is_a_target(opdiff_command, tmp_path):
    run = opdiff_command("run", "--target", "some where/mine.py:square", "--json", "-")
    assert json.loads(run.stdout)["passed"]
    stated = ["--op", "gemm", "--path", "fp32", "--set", "axes.b=n,k"]
    assert opdiff_command("run", "--target", "some where/mine.py:plain", *stated).returncode == 0

    run = opdiff_command(
        "run", "--target", "some where/mine.py:wrong", *stated, "--set", "alpha=1,2", "--json", "-"
    )
    cause = json.loads(run.stdout)["sections"][0]["causes"][0]
    assert (run.returncode, cause["kind"]) == (1, "scale")
    again = subprocess.run(
        f"OPDIFF_PYTHON={sys.executable} {cause['reproduce']}",
        shell=True,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert cause["message"] in again.stdout


@pytest.mark.usefixtures("_kernels")
@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("some where/mine.py:plain", "name one with --op"),
        ("some where/mine.py:other", "no function 'other'; choose from: plain, wrong, square"),
        ("some where/mine.py", "FILE.py:FUNCTION"),
        ("absent.py:f", "there is no file 'absent.py'"),
        ("broken.py:f", "broken.py:f could not start: ModuleNotFoundError"),
    ],
)
def test_a_file_that_cannot_serve_says_why(opdiff_command, target, words):
    run = opdiff_command("run", "--target", target)
    assert run.returncode == 2
    assert words in run.stderr
