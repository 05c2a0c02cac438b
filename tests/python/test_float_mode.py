"""The floating-point mode of a kernel or its caller changes nothing of opdiff's."""

import contextlib
import ctypes
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import opdiff

LIBM = ctypes.CDLL("libm.so.6")
UPWARD = 0x800
# Subnormals times large numbers, which gives ordinary ones.
A = torch.randn(96, 96, generator=torch.Generator().manual_seed(0)) * 2.0**-130
B = torch.randn(96, 96, generator=torch.Generator().manual_seed(1)) * 2.0**110
C = A @ B


def is_unusual():
    return (A[0, :1] * 1).item() == 0 and LIBM.fegetround() == UPWARD


@contextlib.contextmanager
def unusual():
    assert torch.set_flush_denormal(True)
    LIBM.fesetround(UPWARD)
    try:
        yield
        assert is_unusual()
    finally:
        torch.set_flush_denormal(False)
        LIBM.fesetround(0)


def figures_of(report):
    cases = [case for section in report["sections"] for case in section["cases"]]
    return [(c["case"], c["status"], c["input_hash"], c["measurements"]) for c in cases]


def test_verify_sees_subnormals():
    def judge():
        reference = opdiff.reference("gemm", (A, B)).tobytes()
        return reference, opdiff.verify("gemm", (A, B), C).to_json()

    reference, report = judge()
    with unusual():
        later_reference, later = judge()
        assert opdiff.verify("gemm", (A, B), A @ B).verdict == "failed"
    assert later_reference == reference
    assert json.loads(later)["passed"]
    assert figures_of(json.loads(later)) == figures_of(json.loads(report))
    assert json.loads(later)["identity"]["flush_to_zero"] == "on"


def test_a_checked_function_gets_the_callers_mode():
    seen = set()

    def softmax(x):
        seen.add(is_unusual())
        torch.set_flush_denormal(False)
        LIBM.fesetround(0)
        return x.softmax(-1)

    plain = opdiff.check("softmax", softmax, path="fp32", rows=3, n=33).to_json()
    seen.clear()
    with unusual():
        later = opdiff.check("softmax", softmax, path="fp32", rows=3, n=33).to_json()
    assert seen == {True}
    assert figures_of(json.loads(later)) == figures_of(json.loads(plain))


def test_a_candidate_that_flushes_fails_against_the_same_reference():
    inputs = A[:8].numpy(), B[:, :8].numpy()
    with unusual():
        assert opdiff.compare(np.matmul, np.matmul, inputs).verdict == "failed"
        assert opdiff.compare(lambda a, b: C[:8, :8].numpy().copy(), np.matmul, inputs)


PLUGIN = r"""
#include <opdiff/plugin.h>
#include <xmmintrin.h>

enum { usual = 0x1f80, unusual = 0xdfc0 };

__attribute__((constructor)) static void on_load(void) { _mm_setcsr(MODE); }

static int run(const opdiff_call* call) {
  if ((_mm_getcsr() & ~0x3f) != MODE) return 7;
  _mm_setcsr(usual);
  const float* a = opdiff_data(call, "a");
  const float* b = opdiff_data(call, "b");
  float* c = opdiff_data(call, "c");
  for (int i = 0; i < 64; ++i) {
    double sum = 0;
    for (int p = 0; p < 8; ++p) sum += (double)a[i / 8 * 8 + p] * b[p * 8 + i % 8];
    c[i] = sum * opdiff_number(call, "alpha");
  }
  _mm_setcsr(unusual);
  return OPDIFF_OK;
}

OPDIFF_PLUGIN({"gemm path=fp32 m=8 n=8 k=8 alpha=0.7,2e-38", run})
"""


@pytest.mark.parametrize("preloaded", [False, True])
def test_a_library_that_sets_it_as_it_loads(opdiff_command, tmp_path, monkeypatch, preloaded):
    include = Path(__file__).parents[2] / "targets/plugin/include"
    reports = []
    for mode in ("usual", "unusual"):
        flags = ["-shared", "-fPIC", "-I", include, f"-DMODE={mode}", "-o", tmp_path / f"{mode}.so"]
        subprocess.run(["cc", "-xc", "-", *flags], input=PLUGIN, text=True, check=True)
        if preloaded and mode == "unusual":
            monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "unusual.so"))
        done = opdiff_command("run", "--target", f"{mode}.so", "--json", "-")
        assert done.returncode == 0, done.stderr
        reports.append(json.loads(done.stdout))
    assert figures_of(reports[1]) == figures_of(reports[0])
    assert (reports[1] if preloaded else reports[1]["sections"][0])["identity"][
        "flush_to_zero"
    ] == "on"
