"""opdiff identity, of a host and of a target, and the changes between two."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]

LAZY_KERNEL = """
import ctypes
import opdiff

@opdiff.kernel("gemm", path="fp32")
def wrong(a, b):
    ctypes.CDLL("./liblazy.so")
    return 2 * a @ b

@opdiff.kernel("gemm", path="fp32")
def crashes(a, b):
    raise RuntimeError("no device")
"""


def build_plugin(file, *flags):
    include = file.parent / "include/opdiff"
    include.mkdir(parents=True, exist_ok=True)
    shutil.copy(next(ROOT.glob("targets/**/plugin.h")), include)
    compiler = ["cc", "-shared", "-fPIC", "-frecord-gcc-switches", "-I", include.parent]
    subprocess.run([*compiler, *flags, ROOT / "examples/plugin/gemm.c", "-o", file], check=True)
    return file


def identity(opdiff_command, file, *arguments):
    done = opdiff_command("identity", *arguments, "--json", file)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(file.read_text())


def test_a_variable_is_a_change_and_a_token_is_never_read(opdiff_command, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    before = identity(opdiff_command, tmp_path / "a.json")
    assert before["sections"] == []
    assert before["identity"]["flush_to_zero"] == "off"
    assert "hunter2" not in json.dumps(before)
    assert opdiff_command("identity", "--diff", "a.json", "a.json").returncode == 0
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    identity(opdiff_command, tmp_path / "b.json")
    done = opdiff_command("identity", "--diff", "a.json", "b.json", "--json", "-")
    assert done.returncode == 1
    assert json.loads(done.stdout)["changes"] == [
        {"in": ["host"], "name": "variable.NVIDIA_TF32_OVERRIDE", "before": None, "after": "0"}
    ]


def test_a_rebuilt_plugin_differs_from_its_report(opdiff_command, tmp_path):
    plugin = build_plugin(tmp_path / "libold.so", "-O1")
    (section,) = identity(opdiff_command, tmp_path / "old.json", "--target", plugin)["sections"]
    assert section["identity"]["target.sha256"] == hashlib.sha256(plugin.read_bytes()).hexdigest()
    opdiff_command("run", "--target", plugin, "--set", "k=8", "--json", "report.json")
    done = opdiff_command("identity", "--diff", "report.json", "old.json")
    assert done.returncode == 0, done.stdout

    rebuilt = build_plugin(tmp_path / "libnew.so", "-O1", "-ffp-contract=off")
    identity(opdiff_command, tmp_path / "new.json", "--target", rebuilt)
    done = opdiff_command("identity", "--diff", "report.json", "new.json", "--html", "diff.html")
    assert done.returncode == 1
    assert "target.flags: now with -ffp-contract=off" in done.stdout
    assert "target.sha256" in (tmp_path / "diff.html").read_text()

    identity(opdiff_command, tmp_path / "host.json")
    done = opdiff_command("identity", "--diff", "report.json", "host.json")
    assert done.returncode == 1
    assert "gemm fp32: section: present -> (none)" in done.stdout


def test_a_library_that_is_loaded_on_first_use_shows(opdiff_command, tmp_path):
    build_plugin(tmp_path / "liblazy.so")
    (tmp_path / "k.py").write_text(LAZY_KERNEL)
    (section,) = identity(opdiff_command, tmp_path / "a.json", "--target", "k.py:wrong")["sections"]
    assert "library.liblazy.sha256" in section["identity"]
    done = opdiff_command("identity", "--target", "k.py:crashes")
    assert done.returncode == 2
    assert "no case ran" in done.stdout


def test_version_1_is_read(opdiff_command, tmp_path):
    sample = Path(__file__).with_name("identity-version-1.json")
    (tmp_path / "other.json").write_text(sample.read_text().replace("-O2", "-O3"))
    done = opdiff_command("identity", "--diff", sample, "other.json")
    assert "now with -O3; no longer with -O2" in done.stdout


def test_misuse(opdiff_command, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    for arguments, message in [
        ("--diff empty.json empty.json", "holds no identity"),
        ("--diff empty.json", "two files"),
        ("--diff absent.json empty.json --json empty.json", "both 'empty.json'"),
        ("python x.py", "after --"),
        ("--target cpu -- true", "only one of"),
        ("--op gemm", "--target"),
    ]:
        done = opdiff_command("identity", *arguments.split())
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr
