import json
from pathlib import Path

import numpy as np
import pytest

import opdiff

SIZES = ["--set", "m=1,33", "--set", "n=5,64", "--set", "k=16,300"]
VERSION_1 = Path(__file__).with_name("tolerance-version-1.toml")


def with_bits(bits):
    def gemm(a, b):
        half = 1 << (22 - bits)
        a, b = ((x.view(np.int32) + half) & -(2 * half) for x in (a, b))
        return a.view(np.float32) @ b.view(np.float32)

    return gemm


def check(function, tolerance):
    return opdiff.check(
        "gemm", function, "fp32", m=[17], n=[32], k=[96], framework="numpy", tolerance=tolerance
    )


def test_a_tolerance_admits_its_unit_and_nothing_worse(opdiff_command, build_gemm, tmp_path):
    target = build_gemm("k.so", "-DOPERAND_BITS=11")
    assert opdiff_command("calibrate", "t.toml", "--target", target, *SIZES).returncode == 0
    text = (tmp_path / "t.toml").read_text()
    assert 'basis = "tf32"' in text
    assert '"target.sha256"' in text
    opdiff_command("calibrate", "t.toml", "--target", target, *SIZES, "--threads", "1")
    assert (tmp_path / "t.toml").read_text().split("[identity]")[0] == text.split("[identity]")[0]

    assert check(with_bits(11), tmp_path / "t.toml")
    assert check(np.matmul, tmp_path / "t.toml")
    assert check(with_bits(9), tmp_path / "t.toml").kinds == ["precision"]
    assert not check(lambda a, b: with_bits(11)(a, b) * np.float32(1.001), tmp_path / "t.toml")
    larger = opdiff_command("run", "--target", target, "--tolerance", "t.toml", "--set", "k=512")
    assert "measured up to k=300, and is applied up to 512" in larger.stdout


def answer(folder, function):
    for file in (folder / "inputs").iterdir():
        with np.load(file) as inputs:
            np.save(folder / "outputs" / f"{file.stem}.npy", function(inputs["a"], inputs["b"]))


@pytest.fixture
def exported(opdiff_command, tmp_path):
    def export(name, function, seed=0):
        options = ["--op", "gemm", "--path", "fp32", "--format", "npz", "--seed", seed]
        opdiff_command("export", name, *options, *SIZES, "--tier", "full")
        answer(tmp_path / name, function)
        return name

    return export


def test_exported_files_calibrate(opdiff_command, exported, tmp_path):
    folders = [exported(f"seed{seed}", with_bits(11), seed) for seed in range(4)]
    assert opdiff_command("calibrate", "t.toml", "--target", ",".join(folders[:3])).returncode == 0
    assert opdiff_command("check", "seed3").returncode == 1
    assert opdiff_command("check", "seed3", "--tolerance", "t.toml").returncode == 0
    signed = opdiff_command("signoff", "--target", "seed3", "--tolerance", "t.toml", "--budget=1%")
    assert signed.returncode == 2
    assert "files do not show which binary made them" in signed.stdout
    next((tmp_path / "seed0/outputs").iterdir()).unlink()
    assert opdiff_command("calibrate", "u.toml", "--target", "seed0").returncode == 2


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("faulty:rope-always-interleaved", "fails an exact check"),
        ("k.py:norm", "a fault other than lost precision"),
    ],
)
def test_a_faulty_target_is_refused(opdiff_command, tmp_path, target, reason):
    (tmp_path / "k.py").write_text(
        "import numpy as np, opdiff\n"
        "@opdiff.kernel('rmsnorm', path='fp32')\n"
        "def norm(x, w): return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w\n"
    )
    (tmp_path / "t.toml").write_text(VERSION_1.read_text())
    options = ["--target", target, "--path", "fp32", "--tier", "quick"]
    result = opdiff_command("calibrate", "t.toml", *options)
    assert result.returncode == 1
    assert reason in result.stdout
    assert (tmp_path / "t.toml").read_text() == VERSION_1.read_text()


@pytest.mark.parametrize(
    ("slip", "reason"),
    [
        ("pass", None),
        ("eps *= 1.2", "tiny inputs need"),
        ("count -= 1", "times the right result"),
        ("x[-1, 7] *= 1.5 if len(x) > 16 else 1", "times as much as nine in ten"),
    ],
)
def test_lost_precision_hides_no_slip(opdiff_command, tmp_path, slip, reason):
    (tmp_path / "k.py").write_text(
        "import numpy as np\n"
        "def norm(given, w):\n"
        "    x = ((given.view(np.int32) + 2048) & -4096).view(np.float32)\n"
        f"    eps, count = 1e-6, x.shape[1]; {slip}\n"
        "    return x / np.sqrt((given * given).sum(-1, keepdims=True) / count + eps) * w\n"
    )
    options = ["--op", "rmsnorm", "--path", "fp32", "--set", "rows=3,17", "--set", "n=64,1000"]
    result = opdiff_command("calibrate", "t.toml", "--target", "k.py:norm", *options, "--seeds=1")
    assert result.returncode == (reason is not None), result.stdout
    assert (reason or "measured 1 tolerance") in result.stdout


def test_another_file_is_not_replaced(opdiff_command, tmp_path):
    (tmp_path / "t.toml").write_text("[gemm]\n")
    assert opdiff_command("calibrate", "t.toml", "--target", "cpu").returncode == 2
    assert (tmp_path / "t.toml").read_text() == "[gemm]\n"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace("gemm.fp32", "GEMM.FP32").replace('"tf32"', '"TF32"'),
    ],
)
def test_a_file_of_version_1_opens_however_it_was_saved(change, tmp_path):
    (tmp_path / "t.toml").write_bytes(change(VERSION_1.read_text()).encode())
    assert check(with_bits(11), tmp_path / "t.toml")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 2", "it has version 2"),
        ("elements =", "element =", "line 2.: unknown key 'element'"),
        ("gains = 0.", "gains = -0.", "gains takes a number"),
        ('basis = "tf32"', 'basis = "bf16"', "bf16 has other inputs than fp32"),
        ("same-sign ", "samesign ", "unknown family 'samesign'"),
        ("gemm.fp32", "gemm.tf32", "suits nothing in this run; it has gemm on tf32"),
    ],
)
def test_a_broken_file_is_refused(old, new, cause, tmp_path):
    (tmp_path / "t.toml").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(opdiff.UsageError, match=cause):
        check(np.matmul, tmp_path / "t.toml")


def distance_of(result):
    return json.loads(result.stdout)["sections"][1]["distance"]


@pytest.mark.parametrize(
    ("new", "old", "at_fault"),
    [(23, 23, "neither"), (10, 23, "new"), (23, 10, "old"), (10, 11, "both")],
)
def test_a_migration_says_who_is_at_fault(opdiff_command, build_gemm, new, old, at_fault):
    new, old = (build_gemm(f"k{bits}.so", f"-DOPERAND_BITS={bits}") for bits in (new, old))
    result = opdiff_command("run", "--target", new, "--against", old, *SIZES, "--json", "-")
    distance = distance_of(result)
    assert (distance["at_fault"], result.returncode) == (at_fault, int(at_fault != "neither"))
    assert (distance["identical"] == distance["cases"] > 0) == (at_fault == "neither")
    if at_fault == "new":
        assert distance["typical"] == pytest.approx(distance["new_error"], rel=0.01)
        assert distance["old_error"] < 1e-6 < 1e-4 < distance["largest"]


def test_a_migration_from_files(opdiff_command, exported):
    folder = exported("old", with_bits(10))
    options = ["--op", "gemm", "--path", "fp32", *SIZES, "--json", "-"]
    distance = distance_of(opdiff_command("run", "--target", "cpu", "--against", folder, *options))
    assert distance["at_fault"] == "old"
    assert distance["cases"] > 50


def test_a_kernel_is_not_given_an_option_that_it_does_not_state(opdiff_command, tmp_path):
    (tmp_path / "k.py").write_text(
        "import numpy as np, opdiff\n"
        "@opdiff.kernel('gemm', path='fp32', alpha=0.5)\n"
        "def half(a, b): return a @ b * np.float32(0.5)\n"
    )
    options = ["--op", "gemm", "--path", "fp32", *SIZES, "--json", "-"]
    result = opdiff_command("run", "--target", "cpu", "--against", "k.py:half", *options)
    assert distance_of(result)["at_fault"] == "neither"
