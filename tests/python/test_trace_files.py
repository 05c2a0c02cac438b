"""opdiff trace on files that have nothing but names, and on those of the C++ recorder."""

import subprocess
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

HERE = Path(__file__).parent


def run(dtype=np.float32, fault=None, at=10, seed=0):
    """A residual stream with outlier channels, and a first token whose activations are massive."""
    random = np.random.default_rng(0)
    x = random.normal(size=(24, 128))
    x[:, 5] *= 300
    x[0, 9] = 2e4
    x *= 1 + np.random.default_rng(seed).normal(size=x.shape) * (seed > 0) * 2**-9
    tensors = {}
    for layer in range(14):
        x = x + np.tanh(x) @ random.normal(size=(128, 128)) / 25
        x = (fault(x) if fault and layer == at else x).astype(dtype).astype(np.float64)
        tensors[f"layer{layer}"] = x.astype(np.float32)
    return tensors


def save(path, tensors):
    if path.suffix == ".safetensors":
        save_file(tensors, path)
    elif path.suffix == ".npz":
        (np.savez_compressed if "zipped" in path.name else np.savez)(path, **tensors)
    elif path.suffix == ".h5":
        with h5py.File(path, "w", track_order="ordered" in path.name) as file:
            for name, tensor in tensors.items():
                file.create_dataset(
                    name, data=tensor, compression="gzip" if "zipped" in path.name else None
                )
    else:
        path.mkdir()
        for name, tensor in tensors.items():
            np.save(path / name, np.asfortranarray(tensor))
    return path.name


@pytest.fixture
def compare(trace, tmp_path):
    def both(reference, target, *more, form="x.npz", status=0):
        sides = {"reference": reference, "target": target}
        names = [save(tmp_path / f"{side}-{form}", tensors) for side, tensors in sides.items()]
        return trace(*names, *more, status=status)

    return both


def ordinary_channels_scaled(x):
    return np.where(np.abs(x) < 20, x * 1.2, x)


@pytest.mark.parametrize(
    "form", ["x.safetensors", "x.h5", "zipped.h5", "x.npz", "zipped.npz", "folder"]
)
def test_every_form_is_read_in_natural_order(form, compare):
    target = dict(sorted(run(ml_dtypes.bfloat16, ordinary_channels_scaled, at=2).items()))
    report = compare(dict(sorted(run().items())), target, form=form, status=1)
    assert report["first_divergence"] == "layer2"
    assert report["compared"]["precision"] == "bf16"


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_outliers_fake_nothing(dtype, compare):
    assert compare(run(np.float64), run(dtype))["first_divergence"] is None


def changed(index, value):
    def fault(x):
        x[index] = value
        return x

    return fault


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda x: x * 1.02, "scale"),
        (lambda x: np.roll(x, 1, 0), "offset"),
        (lambda x: x[:, ::-1], "layout"),
        (changed((7, 3), np.nan), "non-finite"),
        (changed(23, 0), "unexplained"),
        (changed((slice(None), 127), 0), "unexplained"),
    ],
)
def test_outliers_hide_nothing(fault, kind, compare):
    report = compare(run(), run(np.float16, fault), status=1)
    assert (report["first_divergence"], report["divergences"][0]["kind"]) == ("layer10", kind)


def test_a_layer_of_lower_precision_is_found(compare):
    report = compare(run(), run(fault=lambda x: x.astype(np.float16)), status=1)
    assert report["first_divergence"] == "layer10"


def test_noise_that_no_dtype_shows_needs_stating(compare, trace, tmp_path):
    assert compare(run(), run(seed=1), status=1)["first_divergence"] == "layer0"
    noise = save(tmp_path / "noise.npz", run(seed=2))
    compare(run(), run(seed=1), "--precision", "bf16")
    compare(run(), run(seed=1), "--noise", noise)
    report = compare(run(), run(seed=1, fault=lambda x: x * 1.05), "--noise", noise, status=1)
    assert report["first_divergence"] == "layer10"
    assert "its own tolerance" in trace("reference-x.npz", noise, "--noise", noise, status=2)


def test_a_noise_run_shows_a_slow_drift(compare, tmp_path):
    random = np.random.default_rng(1)
    drifting = {
        name: (x * (1 + random.normal(size=x.shape) * 2e-4 * 1.6**i)).astype(np.float16)
        for i, (name, x) in enumerate(run().items())
    }
    compare(run(), drifting, "--noise", save(tmp_path / "noise.npz", run(np.float16)), status=1)


@pytest.mark.parametrize("form", ["x.npz", "ordered.h5"])
def test_a_recorded_order_is_kept(form, compare):
    names = ["stem", "body", "arm", "finger", *(f"z{letter}" for letter in "abcdefghij")]
    reference, target = (
        dict(zip(names, tensors.values(), strict=True))
        for tensors in (run(), run(fault=np.negative, at=1))
    )
    assert compare(reference, target, form=form, status=1)["first_divergence"] == "body"


def test_steps_groups_and_ends(compare):
    def steps(second):
        return {
            f"step_{step}/{name}": tensor
            for step, layers in ((2, run()), (10, second))
            for name, tensor in (layers | {"final_norm": layers["layer13"]}).items()
        }

    report = compare(steps(run()), steps(run(fault=np.negative)), form="x.h5", status=1)
    assert (report["first_divergence"], report["divergences"][0]["step"]) == ("step_10/layer10", 1)


def test_logits(compare):
    logits = np.random.default_rng(0).normal(size=(6, 500)).astype(np.float32)
    logits[:, 0] = 6
    logits[2, 40] = 5.9999
    logits[:, 99] = -np.inf
    tipped = logits.astype(np.float16)
    tipped[2, 40] = 6.004
    found = compare({"logits": logits}, {"logits": tipped})["logits"]
    first = found["first_difference"]
    assert (first["position"], first["target_token"], first["near_tie"]) == (2, 40, True)
    assert found["top1_agreement"] == pytest.approx(5 / 6)

    wrong = logits.copy()
    wrong[4, 7] = 9
    found = compare({"logits": logits}, {"logits": wrong}, status=1)["logits"]
    assert (found["first_difference"]["position"], found["first_difference"]["near_tie"]) == (
        4,
        False,
    )
    p, q = (np.exp(np.delete(row[4], 99).astype(np.float64)) for row in (logits, wrong))
    p, q = p / p.sum(), q / q.sum()
    assert found["largest_kl"] == pytest.approx((p * np.log(p / q)).sum())


def test_a_mapping_aligns_names_and_layouts(compare, tmp_path):
    def theirs(tensors):
        fused = {
            f"blk.{name[5:]}.out": np.concatenate([x, x * 0], -1) for name, x in tensors.items()
        }
        return fused | {
            "blk.3.out": tensors["layer3"].T.copy(),
            "extra": np.ones(4),
            "scratch.1": np.ones(4),
        }

    (tmp_path / "map.toml").write_bytes(
        b'\xef\xbb\xbfversion = 1\r\nignore = ["scratch.*"]\r\n'
        b'[[tensor]]\r\nreference = "layer3"\r\ntarget = "blk.3.out"\r\npermute = [1, 0]\r\n'
        b'[[tensor]]\r\nreference = "layer{n}"\r\nTarget = "blk.{n}.out"\r\nchannels = [0, 128]\r\n'
    )
    assert "no tensor is in both" in compare(run(), theirs(run()), status=2)
    target = theirs(run(fault=np.negative))
    report = compare(run() | {"mine": np.ones(4)}, target, "--map", "map.toml", status=1)
    assert report["divergences"][0]["target_tensor"] == "blk.10.out"
    assert report["not_compared"]["only_in_reference"] == ["mine"]
    assert report["not_compared"]["only_in_target"] == ["extra"]


def test_a_mapping_gives_an_order(compare, tmp_path):
    def named(tensors):
        return {f"{'mlp' if i % 2 else 'attn'}{i // 2}": x for i, x in enumerate(tensors.values())}

    (tmp_path / "map.toml").write_text('order = ["attn{n}", "mlp{n}"]')
    target = named(run(fault=np.negative, at=5))
    report = compare(named(run()), target, "--map", "map.toml", form="x.h5", status=1)
    assert report["first_divergence"] == "mlp2"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nnames = 1", "line 2: unknown key 'names'"),
        ("version = 2", "version 1 only"),
        ('[[tensor]]\nreference = "a{n}"\ntarget = "b{m}"', "the target has {m}"),
        ('[[tensor]]\nreference = "layer1"\npermute = [1, 1]', "each axis once"),
        ('[[tensor]]\nreference = "layer1"\nreshape = [-1, 7]', "cannot become"),
    ],
)
def test_a_bad_mapping_is_refused(text, words, compare, tmp_path):
    (tmp_path / "map.toml").write_text(text)
    assert words in compare(run(), run(), "--map", "map.toml", status=2)


def test_what_cannot_be_judged_does_not_pass(compare, trace, tmp_path):
    tokens = np.arange(24, dtype=np.uint16)
    assert "token 0" in compare(
        run() | {"input_ids": tokens}, run() | {"tokens": tokens + 1}, status=2
    )
    assert "shapes of layer3" in compare(run(), run() | {"layer3": run()["layer3"].T}, status=2)
    spoilt = run(fault=changed((0, 0), np.nan))
    assert "reference holds NaN" in compare(spoilt, spoilt, status=2)
    assert "nothing but zeros" in compare({"x": np.zeros(9)}, {"x": np.zeros(9)}, status=2)
    whole = tmp_path / save(tmp_path / "whole.safetensors", run())
    (tmp_path / "cut.safetensors").write_bytes(whole.read_bytes()[:-100])
    assert "truncated" in trace(whole, "cut.safetensors", status=2)
    assert "no such file" in trace(whole, "absent.h5", status=2)


def test_the_cpp_recorder(trace, tmp_path):
    (tmp_path / "engine.cpp").write_text(r"""
        #include <recorder.h>
        int main() {
          opdiff::TraceRecorder trace("engine.trace");
          const int tokens[] = {7, 8};
          const float values[] = {1.1F, 2.2F, 3.3F, 4.4F};
          trace.step(tokens, 2);
          trace.add("z \"q\"", "F32", {2, 2}, values);
          trace.add("a", "F32", {2}, values);
          trace.add("a", "F32", {2}, values + 2);
          trace.close();
        }""")
    compiler = ["c++", "-std=c++17", "-Wall", "-Werror", f"-I{HERE / '../../jobs/trace'}"]
    subprocess.run([*compiler, "engine.cpp", "-o", "engine"], cwd=tmp_path, check=True)
    subprocess.run(["./engine"], cwd=tmp_path, check=True)
    x = np.float32([1.1, 2.2, 3.3, 4.4])
    tensors = {"tokens": np.array([7, 8]), 'z "q"': x, "a": x[:2], "a#2": -x[2:]}
    report = trace("engine.trace", save(tmp_path / "x.npz", tensors), status=1)
    assert [each["error"] > 0 for each in report["tensors"]] == [False, False, True]
    assert report["compared"]["tokens_checked"]


def test_version_1_still_opens(trace, opdiff_command):
    folder = HERE / "trace-version-1"
    files = folder / "reference.safetensors", folder / "target.safetensors"
    report = trace(*files, "--map", folder / "mapping.toml", status=1)
    assert (report["first_divergence"], report["divergences"][0]["kind"]) == ("1", "formula")
    replay = opdiff_command("check", folder / "call")
    assert replay.returncode == 1
    assert "behaves as eps=0.001" in replay.stdout
