"""opdiff export and opdiff check, with the files that h5py, NumPy and safetensors write."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

BF16 = ml_dtypes.bfloat16
CASE = "gemm path=bf16 m=20 n=30 k=40"
NAME = "gemm-bf16-0001"


def read_case(file):
    """The tensors and the metadata, by each format's own library."""
    if file.suffix == ".h5":
        with h5py.File(file) as stored:
            tensors, metadata = {name: stored[name][:] for name in stored}, dict(stored.attrs)
    elif file.suffix == ".npz":
        tensors = dict(np.load(file))
        metadata = json.loads(tensors.pop("metadata.json"))
    else:
        with safetensors.safe_open(file, "pt") as stored:
            names = stored.keys()
            return {n: stored.get_tensor(n).double().numpy() for n in names}, stored.metadata()
    for name, entry in json.loads(metadata["inputs"]).items():
        bits = {"bf16": BF16, "e4m3fn": ml_dtypes.float8_e4m3fn}.get(entry["dtype"])
        assert list(tensors[name].shape) == entry["shape"]
        tensors[name] = (tensors[name].view(bits) if bits else tensors[name]).astype(np.float64)
    return tensors, metadata


def with_h5py(data, name="c", attrs=(), **options):
    def write(stem):
        with h5py.File(f"{stem}.h5", "w") as file:
            file.create_dataset(name, data=data, **options).attrs.update(attrs)

    return write


@pytest.fixture
def exported(opdiff_command, tmp_path):
    """The right result of one case, and where it belongs."""
    assert opdiff_command("export", "cases", "--case", CASE).returncode == 0
    tensors, _ = read_case(tmp_path / "cases/inputs" / f"{NAME}.h5")
    return (tensors["a"] @ tensors["b"]).astype(BF16), tmp_path / "cases/outputs" / NAME


@pytest.mark.parametrize("form", ["hdf5", "safetensors", "npz"])
def test_a_suite_goes_out_and_comes_back(opdiff_command, tmp_path, form):
    stated = [
        "--set",
        "axes.b=n,k",
        "--set",
        "axes.c=n,m",
        "--set",
        "alpha=1,0.5",
        "--set",
        "max_shapes=3",
    ]
    run = opdiff_command(
        "export", "cases", "--op", "gemm", "--path", "fp32,fp16,bf16,fp8", "--format", form, *stated
    )
    assert run.returncode == 0, run.stderr

    def answer(alpha):
        for file in (tmp_path / "cases/inputs").iterdir():
            tensors, metadata = read_case(file)
            c = alpha(json.loads(metadata["arguments"])["alpha"]) * tensors["b"] @ tensors["a"].T
            dtype = {"fp32": "f4", "fp16": "f2", "bf16": BF16}[
                json.loads(metadata["outputs"])["c"]["dtype"]
            ]
            np.savez(tmp_path / "cases/outputs" / file.stem, c=c.astype(dtype))
        return opdiff_command("check", "cases", "--json", "-")

    assert answer(lambda alpha: alpha).returncode == 0
    run = answer(lambda alpha: 1)
    cause = json.loads(run.stdout)["sections"][0]["causes"][0]
    assert (run.returncode, cause["kind"]) == (1, "scale")
    assert cause["message"] in opdiff_command("check", "cases", "--case", cause["case"]).stdout


def through_a_pipe(save, c):
    """With no way back, a member's length and checksum come after it."""

    def write(stem):
        with open(f"{stem}.npz", "wb") as file:
            pipe = SimpleNamespace(write=file.write, flush=file.flush, read=None)
            save(pipe, first=np.frombuffer(b"PK\7\x08PK\3\4" * 9, "u1"), c=c)

    return write


WRITERS = {
    "h5 uint16": lambda c: with_h5py(c.view("u2"), attrs={"dtype": "bf16"}),
    "h5 int16": lambda c: with_h5py(c.view("i2"), attrs={"dtype": np.bytes_("bf16")}),
    "h5 opaque": lambda c: with_h5py(c.view("V2")),
    "h5 big-endian bits": lambda c: with_h5py(c.view("u2").astype(">u2")),
    "h5 big-endian float32": lambda c: with_h5py(c.astype("f4").astype(">f4")),
    "h5 float64, fortran": lambda c: with_h5py(np.asfortranarray(c.astype("f8"))),
    "h5 gzip": lambda c: with_h5py(
        c.view("u2"), compression="gzip", shuffle=True, fletcher32=True, chunks=(7, 8)
    ),
    "h5 lzf": lambda c: with_h5py(c.astype("f8"), compression="lzf", shuffle=True),
    "h5 upper case": lambda c: with_h5py(c.view("u2"), name="C"),
    "npz ml_dtypes": lambda c: lambda stem: np.savez(stem, c=c),
    "npz with no name": lambda c: lambda stem: np.savez(stem, c),
    "npz compressed, with more": lambda c: (
        lambda stem: np.savez_compressed(stem, note="ok", c=c.astype("f4"), ms=1.5)
    ),
    "npz fortran, big-endian": lambda c: (
        lambda stem: np.savez(stem, c=np.asfortranarray(c.astype("f4").astype(">f4")))
    ),
    "npz streamed": lambda c: through_a_pipe(np.savez, c),
    "npz streamed, compressed": lambda c: through_a_pipe(np.savez_compressed, c),
    "npy": lambda c: lambda stem: np.save(stem, np.asfortranarray(c)),
    "npy named": lambda c: lambda stem: np.save(f"{stem}.c.npy", c.view("u2")),
    "raw": lambda c: lambda stem: c.tofile(f"{stem}.bin"),
    "safetensors bf16": lambda c: (
        lambda stem: safetensors.torch.save_file(
            {"c": torch.tensor(c.astype("f4")).bfloat16()}, f"{stem}.safetensors"
        )
    ),
    "safetensors uint16": lambda c: (
        lambda stem: safetensors.numpy.save_file({"c": c.view("u2")}, f"{stem}.SAFETENSORS")
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_way_of_saving_gives_the_same_verdict(opdiff_command, exported, writer):
    c, stem = exported
    WRITERS[writer](c)(stem)
    run = opdiff_command("check", "cases")
    assert run.returncode == 0, run.stdout + run.stderr
    c[3, 4] = 100
    WRITERS[writer](c)(stem)
    assert "c[m=3, n=4] = 100" in opdiff_command("check", "cases").stdout


def refusal(opdiff_command, file):
    run = opdiff_command("check", "cases")
    assert run.returncode == 2, run.stdout
    assert f"{file.name}', tensor c: " in run.stderr
    return run.stderr


@pytest.mark.parametrize(
    "writer", ["h5 uint16", "h5 gzip", "npz ml_dtypes", "npy", "raw", "safetensors bf16"]
)
def test_a_truncated_or_foreign_file_is_refused(opdiff_command, exported, writer):
    c, stem = exported
    WRITERS[writer](c)(stem)
    (file,) = stem.parent.iterdir()
    whole = file.read_bytes()
    for length in (len(whole) - 1, len(whole) // 2, 20):
        file.write_bytes(whole[:length])
        assert "the file has" in (said := refusal(opdiff_command, file)) or "truncated" in said
    for content in (b"", b"<html>404 Not Found</html>\n" * 40):
        file.write_bytes(content)
        refusal(opdiff_command, file)


def test_a_damaged_archive_is_refused(opdiff_command, exported):
    c, stem = exported
    np.savez(stem, c=c)
    file = stem.with_suffix(".npz")
    damaged = bytearray(file.read_bytes())
    damaged[600] ^= 1
    file.write_bytes(damaged)
    assert "CRC" in refusal(opdiff_command, file)


@pytest.mark.parametrize(
    ("writer", "words"),
    [
        (lambda c: with_h5py(c.view("u2").T), "its shape is [30, 20]; expected [20, 30]"),
        (lambda c: with_h5py(c.astype("f2")), "its dtype is fp16; expected bf16"),
        (lambda c: with_h5py(c.view("u2"), attrs={"dtype": "fp16"}), "its dtype is fp16"),
        (lambda c: with_h5py(c.astype("i4")), "its dtype is int32"),
        (lambda c: with_h5py(c.astype("f4") * np.float32(1.0001)), "which is no bf16 value"),
        (lambda c: with_h5py(c.view("u2"), name="result"), "it is missing; the file holds result"),
        (lambda c: with_h5py(None, shape=c.shape, dtype="u2"), "never written"),
        (
            lambda c: with_h5py(None, shape=(2**31, 2**31), dtype="u2", chunks=(8, 8)),
            "the limit is 2^40 elements",
        ),
        (
            lambda c: with_h5py(None, shape=c.shape, dtype="u2", external=[("other", 0, 1200)]),
            "another file",
        ),
        (lambda c: lambda stem: np.save(stem, c.astype(object)), "its dtype is |O"),
        (
            lambda c: lambda stem: torch.save(torch.zeros(20, 30), f"{stem}.pt"),
            "unknown extension '.pt'",
        ),
        (
            lambda c: (
                lambda stem: safetensors.numpy.save_file(
                    {"c": c.view("u2")}, f"{stem}.safetensors", {"case": "another"}
                )
            ),
            "it is for the case 'another'",
        ),
    ],
)
def test_a_mismatched_file_is_refused(opdiff_command, exported, writer, words):
    c, stem = exported
    writer(c)(stem)
    assert words in refusal(opdiff_command, next(stem.parent.iterdir()))


def test_two_answers_to_one_case_are_refused(opdiff_command, exported):
    c, stem = exported
    np.save(stem, c)
    np.savez(stem, c=c)
    assert "has it too" in refusal(opdiff_command, stem.with_suffix(".npz"))


def test_a_missing_output_is_never_a_pass(opdiff_command, tmp_path):
    opdiff_command("export", "cases", "--op", "gemm", "--path", "fp32", "--set", "max_shapes=4")
    assert opdiff_command("check", "cases").returncode == 2
    *files, last = sorted((tmp_path / "cases/inputs").iterdir())
    for file in files:
        tensors, _ = read_case(file)
        np.save(tmp_path / "cases/outputs" / file.stem, (tensors["a"] @ tensors["b"]).astype("f4"))
    run = opdiff_command("check", "cases")
    assert run.returncode == 2
    assert last.stem in run.stdout
    (tmp_path / "cases/outputs" / f"{last.stem}.unsupported").write_text("too odd\r\n")
    run = opdiff_command("check", "cases")
    assert run.returncode == 0
    assert "1 case unsupported: too odd\n" in run.stdout


def test_export_overwrites_nothing(opdiff_command, exported):
    c, stem = exported
    np.save(stem, c)
    run = opdiff_command("export", "cases")
    assert (run.returncode, "not an empty folder" in run.stderr) == (2, True)
    assert opdiff_command("check", "cases", "--json", "cases/manifest.json").returncode == 2
    assert opdiff_command("check", "cases").returncode == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:100], "manifest.json"),
        (lambda text: "[]", "its format is not opdiff-cases"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "it has version 2"),
        (lambda text: text.replace("seed=0", "seed=1"), "exported with other inputs"),
    ],
)
def test_a_changed_manifest_is_refused(opdiff_command, exported, change, words):
    c, stem = exported
    np.save(stem, c)
    manifest = stem.parent.parent / "manifest.json"
    manifest.write_text(change(manifest.read_text()))
    run = opdiff_command("check", "cases")
    assert (run.returncode, words in run.stderr) == (2, True)


def test_a_folder_of_version_1_still_opens(opdiff_command, tmp_path):
    shutil.copytree(Path(__file__).parent / "cases-version-1", tmp_path / "cases")
    assert opdiff_command("check", "cases").returncode == 0
