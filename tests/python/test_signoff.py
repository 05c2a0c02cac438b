import json
import shutil
import subprocess
from pathlib import Path

import pytest

SMALL = ["--set", "m=17", "--set", "n=32", "--set", "k=96"]
LONG = ["--op", "gemm", "--set", "m=8", "--set", "n=8", "--set", "k=16384"]


@pytest.fixture
def sign(opdiff_command, tmp_path):
    def run(target, *more, status=0):
        names = ["--json", "r.json", "--html", "r.html"]
        result = opdiff_command("signoff", "--target", target, *more, *names)
        assert result.returncode == status, result.stdout + result.stderr
        section = json.loads((tmp_path / "r.json").read_text())["sections"][0]
        checks = {check["name"].split()[0]: check for check in section["checks"]}
        return section, checks, {entry["inputs"]: entry for entry in section["errors"]}

    return run


@pytest.fixture
def verify(opdiff_command):
    def run(*more, status, record="r.json"):
        result = opdiff_command("signoff", "--verify", record, *more)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def test_tf32_that_is_declared_fp32_is_refused(sign, verify):
    section, checks, _ = sign("faulty:gemm-tf32", *SMALL, "--budget", "1%", status=1)
    assert "declared fp32, behaves as tf32" in checks["limits"]["message"]
    assert section["follows"] == "tf32"
    assert checks["exact"]["verdict"] == checks["budget"]["verdict"] == "passed"
    assert "its own verdict is failed" in verify(status=1)


def test_unpromoted_fp8_is_refused_by_its_path_or_by_its_budget(sign):
    target = "emulated:h100-unpromoted"
    section, checks, _ = sign(target, *LONG, "--path", "fp8", "--budget", "50%", status=1)
    assert checks["limits"]["verdict"] == "failed"
    assert section["follows"] == "fp8-fast-accum"
    _, checks, errors = sign(target, *LONG, "--budget", "10%", "--budget", "same-sign=50%")
    assert 0.2 < errors["same-sign"]["total_error"] < 0.3
    assert errors["normal"]["budget"] == 0.1


def test_the_total_error_is_that_of_rounding_real_inputs(sign):
    import torch

    _, _, errors = sign("emulated:h100", *LONG, "--path", "fp8", "--set", "a_dtype=e4m3fn",
                        "--set", "b_dtype=e4m3fn", "--set", "scaling=none", "--set", "beta=0",
                        "--set", "bias=false", "--budget", "10%")  # fmt: skip
    a, b = torch.randn(2, 256, 2048, dtype=torch.float64, generator=torch.manual_seed(0))
    rounded = a.to(torch.float8_e4m3fn).double() @ b.to(torch.float8_e4m3fn).double().T
    expected = float((rounded - a @ b.T).norm() / (a @ b.T).norm())
    assert errors["normal"]["typical_total_error"] == pytest.approx(expected, rel=0.1)
    assert errors["normal"]["own_error"] < expected / 10


def test_a_structural_fault_fails_the_exact_checks(sign):
    options = ["--path", "bf16", "--set", "pairing=half", "--set", "tokens=9", "--set", "dim=16"]
    options += ["--set", "max_position=99"]
    section, checks, _ = sign("faulty:rope-always-interleaved", *options, "--budget=1%", status=1)
    assert "pairing" in checks["exact"]["detail"]
    assert section["follows"] == ""


def test_no_budget_is_no_pass(sign, build_gemm):
    _, checks, errors = sign(build_gemm("k.so"), *SMALL, status=2)
    assert checks["budget"]["verdict"] == "unjudged"
    assert 0 < errors["normal"]["total_error"] < 1e-6


@pytest.mark.parametrize("budget", ["10", "0", "-1%", "1,5%", "nan", "nrmal=1%", "1e400", ""])
def test_a_budget_that_could_mean_anything_is_refused(opdiff_command, budget, tmp_path):
    result = opdiff_command("signoff", "--target", "cpu", "--op", "glu", "--budget", budget)
    assert result.returncode == 2
    assert "budget" in result.stderr or "nrmal" in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_record_is_replaced_only_by_name(opdiff_command, build_gemm, tmp_path):
    (tmp_path / "signoff.html").write_text("signed")
    result = opdiff_command("signoff", "--target", build_gemm("k.so"), "--budget", "1%")
    assert (result.returncode, (tmp_path / "signoff.html").read_text()) == (2, "signed")


def test_another_flag_shows_without_recorded_switches(sign, verify, build_gemm):
    sign(build_gemm("k.so"), *SMALL, "--budget", "1%")
    build_gemm("k.so")
    verify(status=0)
    build_gemm("k.so", "-ffinite-math-only")
    assert "target.macros: now with __FINITE_MATH_ONLY__=1" in verify(status=1)


def test_a_linked_library_is_part_of_the_identity(sign, verify, build_gemm, tmp_path):
    def build_library(number):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libmine.so"]
        subprocess.run(command, input=f"int mine() {{ return {number}; }}", text=True, check=True)

    build_library(1)
    build_gemm("k.so", "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-lmine")
    sign("k.so", *SMALL, "--budget", "1%")
    build_library(2)
    assert "library.libmine.sha256" in verify(status=1)


def test_a_variable_that_changes_numerics_shows(sign, verify, build_gemm, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "a-secret")
    sign(build_gemm("k.so"), *SMALL, "--budget", "1%")
    assert "a-secret" not in (tmp_path / "r.json").read_text() + (tmp_path / "r.html").read_text()
    monkeypatch.setenv("HF_TOKEN", "another")
    verify(status=0)
    monkeypatch.setenv("DJ_JIT_NVCC_COMPILER", "/opt/nvcc")
    assert "DG_JIT_NVCC_COMPILER: (none) -> /opt/nvcc (from DJ_JIT_NVCC" in verify(status=1)


def test_a_record_describes_the_files_beside_it(sign, verify, build_gemm, tmp_path):
    sign(build_gemm("k.so"), *SMALL, "--budget", "1%")
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "r.json", tmp_path / "copy")
    assert "there is no file" in verify(record="copy/r.json", status=2)
    verify("--target", "k.so", record="copy/r.json", status=0)
    build_gemm("copy/k.so", "-O1")
    verify(record="copy/r.json", status=1)


def test_an_edit_shows_and_reformatting_does_not(sign, verify, build_gemm, tmp_path):
    sign(build_gemm("k.so"), *SMALL, "--budget", "1%")
    record = json.loads((tmp_path / "r.json").read_text())
    (tmp_path / "r.json").write_text(json.dumps(record, sort_keys=True, indent=4), newline="\r\n")
    verify(status=0)
    record["sections"][0]["errors"][0]["budget"] = 1e-3
    (tmp_path / "r.json").write_text(json.dumps(record))
    assert "it was edited" in verify(status=1)


def test_a_python_kernel_is_tied_to_what_it_imports(sign, verify, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/__init__.py").write_text("def product(a, b): return a @ b\n")
    (tmp_path / "k.py").write_text("import parts\ndef gemm(a, b): return parts.product(a, b)\n")
    section, _, _ = sign("k.py:gemm", "--op", "gemm", "--path", "fp32", *SMALL, "--budget", "1%")
    assert any("openblas" in name for name in section["identity"])
    verify(status=0)
    (tmp_path / "parts/__init__.py").write_text("def product(a, b): return (a @ b).copy()\n")
    assert "changed in source.parts.sha256\n" in verify(status=1)


def test_a_copy_is_held_to_its_own_files_that_are_loaded_late(sign, verify, tmp_path):
    (tmp_path / "late.py").write_text("")
    (tmp_path / "k.py").write_text(
        "import os, runpy\n"
        "calls = []\n"
        "def gemm(a, b):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 200: runpy.run_path(os.path.dirname(__file__) + '/late.py')\n"
        "    return a @ b\n"
    )
    sign("k.py:gemm", "--op", "gemm", "--path", "fp32", "--set", "k=16", "--budget", "1%")
    shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy"))
    verify(record="copy/r.json", status=0)
    (tmp_path / "copy/late.py").write_text("# edited")
    assert "source.late.py.sha256" in verify(record="copy/r.json", status=1)


def test_a_kernel_that_is_edited_during_the_run_is_not_signed(sign, tmp_path):
    (tmp_path / "k.py").write_text(
        "def gemm(a, b):\n    open(__file__, 'a').write('#')\n    return a @ b\n"
    )
    options = ["--op", "gemm", "--path", "fp32", *SMALL, "--budget", "1%"]
    _, checks, _ = sign("k.py:gemm", *options, status=2)
    assert "changed after it was loaded" in checks["identity"]["message"]


def test_a_record_of_version_1_opens(verify):
    record = Path(__file__).with_name("signoff-version-1.json")
    text = verify(record=record, status=1)
    assert "PASS  record: a pass of 2027" in text
    assert "PASS  results: as recorded" in text
