"""The facts that every report has."""

import hashlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import opdiff

CASE = "gemm path=fp32 m=3 n=5 k=7"


def report_on(opdiff_command, target):
    return json.loads(
        opdiff_command("run", "--target", target, "--case", CASE, "--json", "-").stdout
    )


def test_a_plugin_is_described_as_other_tools_see_it(opdiff_command, build_gemm, tmp_path):
    file = tmp_path / build_gemm("k.so", "-g", "-ffp-contract=off", "-Wl,--build-id")
    facts = report_on(opdiff_command, "k.so")["sections"][0]["identity"]
    assert facts["target.sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    notes = subprocess.run(["readelf", "-n", file], capture_output=True, text=True).stdout
    assert f"Build ID: {facts['target.build_id']}\n" in notes
    assert "-ffp-contract=off" in facts["target.flags"]
    assert "GCC" in facts["target.compiler"]


def test_a_kept_hash_does_not_outlive_an_edit(opdiff_command, build_gemm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = tmp_path / build_gemm("k.so")
    code, times = file.read_bytes(), file.stat()
    for filler in (b"a", b"b"):
        file.write_bytes(code + filler * 2**24)
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
        time.sleep(2.1 if filler == b"a" else 0)  # a file that has only just changed is not kept
        for _ in range(2):
            facts = report_on(opdiff_command, "k.so")["sections"][0]["identity"]
            assert facts["target.sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
        assert list((tmp_path / "cache").glob("opdiff/*/*"))


def test_flags_that_were_not_recorded_are_unknown(opdiff_command, build_gemm):
    facts = report_on(opdiff_command, build_gemm("k.so", "-ffast-math"))["sections"][0]["identity"]
    assert facts["target.flags"] == "unknown"
    assert "__FAST_MATH__=1" in facts["target.macros"]


def test_the_documented_variables_are_recorded_and_no_other(opdiff_command, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/identity.md").read_text()
    table = page[page.index("| threads |") : page.index("| DeepJIT,")]
    names = set(re.findall(r"`(\w+)`", table)) - {"LD_PRELOAD"}
    for name in names:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("CUDA_API_TOKEN", "a-secret")
    monkeypatch.setenv("DJ_JIT_TOKEN", "a-secret")
    report = report_on(opdiff_command, "cpu")
    recorded = {key[9:] for key in report["identity"] if key.startswith("variable.")}
    assert recorded - {"LD_PRELOAD"} == names
    assert "a-secret" not in json.dumps(report)


def test_a_variable_of_its_own_wins_over_the_shared_one(opdiff_command, monkeypatch):
    monkeypatch.setenv("DJ_JIT_CPP_STANDARD", "17")
    monkeypatch.setenv("DG_JIT_CPP_STANDARD", "20")
    facts = report_on(opdiff_command, "cpu")["identity"]
    assert facts["variable.DG_JIT_CPP_STANDARD"] == "20"
    assert facts["variable.EP_JIT_CPP_STANDARD"] == "17 (from DJ_JIT_CPP_STANDARD)"


def test_torch_and_its_switches():
    import torch

    torch.use_deterministic_algorithms(True)
    report = opdiff.check("gemm", lambda a, b: a @ b, case=CASE)
    facts = json.loads(report.to_json())["sections"][0]["identity"]
    assert facts["torch.are_deterministic_algorithms_enabled"] == "True"
    assert facts["torch.version"] == torch.__version__
    assert facts["target.path"] == __file__
    assert len(facts["library.libtorch_cpu.sha256"]) == len(facts["source.torch.sha256"]) == 64
