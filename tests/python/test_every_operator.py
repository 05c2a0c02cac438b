"""Each operator through files, and through a function in a worker."""

import inspect
import json

import h5py
import in_torch
import numpy as np
import pytest
import safetensors.torch
import torch

import opdiff

SUITES = [*in_torch.SUITES, ("moe_route", "bf16", {"bias": [False, True], "top_k": [1, 3]})]


def settings_of(statement):
    for name, values in statement.items():
        texts = [str(value).lower() for value in (values if isinstance(values, list) else [values])]
        yield from ["--set", f"{name}={','.join(texts)}"]


@pytest.mark.parametrize(("op", "path", "statement"), SUITES, ids=lambda x: str(x)[:12])
def test_through_files(opdiff_command, tmp_path, op, path, statement):
    choice = ["--op", op, "--path", path, *settings_of({**statement, "max_shapes": 4})]
    assert opdiff_command("export", "cases", "--format", "safetensors", *choice).returncode == 0
    function = getattr(in_torch, op)
    for file in (tmp_path / "cases/inputs").iterdir():
        with safetensors.safe_open(file, "pt") as stored:
            metadata = stored.metadata()
        options = {k: v for k, v in json.loads(metadata["arguments"]).items() if v is not False}
        given = options | safetensors.torch.load_file(file)
        results = function(
            **{k: given[k] for k in inspect.signature(function).parameters if k in given}
        )
        results = results if isinstance(results, tuple) else (results,)
        named = zip(json.loads(metadata["outputs"]), results, strict=True)
        outputs = {name: result.contiguous() for name, result in named}
        safetensors.torch.save_file(outputs, tmp_path / "cases/outputs" / file.name)
    checked = opdiff_command("check", "cases")
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("form", ["hdf5", "npz"])
def test_fp4_travels_as_bytes(opdiff_command, tmp_path, form):
    case = "gemm path=fp4 m=20 n=30 k=64 scaling=mx"
    assert opdiff_command("export", "cases", "--format", form, "--case", case).returncode == 0
    (file,) = (tmp_path / "cases/inputs").iterdir()
    with (h5py.File if form == "hdf5" else np.load)(file) as stored:
        a, b, *scales = (torch.from_numpy(stored[n][:]) for n in ["a", "b", "a_scale", "b_scale"])
    assert (a.dtype, a.shape, b.shape) == (torch.uint8, (20, 32), (32, 30))
    c = in_torch.gemm(a, b, *(s.view(torch.float8_e8m0fnu) for s in scales), "mx")
    np.save(tmp_path / "cases/outputs" / file.stem, c.float().numpy())
    assert opdiff_command("check", "cases").returncode == 0
    assert opdiff.verify("gemm", (a, b), c, a_scale=scales[0], b_scale=scales[1])


def test_an_export_leaves_out_the_operators_that_lack_the_path(opdiff_command, tmp_path):
    assert (
        opdiff_command("export", "cases", "--path", "fp8", "--set", "max_shapes=1").returncode == 0
    )
    names = {file.name.split("-")[0] for file in (tmp_path / "cases/inputs").iterdir()}
    assert names == {"rope", "gemm", "attention", "scale_layout", "moe_dispatch"}


def test_far_offsets_reach_a_function_in_a_worker():
    statement = {"path": "bf16", "strided": True, "max_shapes": 6, "tier": "full"}
    report = opdiff.check("softmax", lambda x: x.softmax(-1), isolate=True, **statement)
    assert report, report
    assert "far=x" in report.to_json()


def test_invariance_is_apart_from_the_verdict():
    def gemm(a, b):
        return a @ b if len(a) == 1 else (a.double() @ b.double()).float()

    report = opdiff.check("gemm", gemm, path="fp32", invariant=True)
    assert (report.passed, report.invariant) == (True, False)
    assert opdiff.check("gemm", gemm, path="fp32", max_shapes=2).invariant is None
