"""A file as people save it reads as the clean one does, or is refused with its cause."""

import json
import re
import unicodedata

import numpy as np
import pytest

# Each has entries that change the outcome, and ends in one that can be given again.
FILES = {
    "suite": (
        '[gemm]\npath = "fp32"\nm = [3, 8]\nn = 8\nk = 8\nalpha = 0.5\n',
        "run --target cpu --suite f.toml",
    ),
    "tolerance": (
        'format = "opdiff-tolerance"\nversion = 1\n[tolerance.gemm.fp32]\nbasis = "tf32"\n'
        "[tolerance.gemm.fp32.families]\nnormal = { elements = 2.5, gains = 2.5 }\n",
        "run --target faulty:gemm-tf32 --set m=8 --set n=8 --set k=64 --tolerance f.toml",
    ),
    "gate": (
        'baseline = "0"\n[[suite]]\nname = "1"\ntarget = "cpu"\nop = ["gemm"]\n'
        'set = { m = 3, n = 8, k = 8, trans_b = "true" }\npath = "fp32"\n',
        "gate record f.toml --reason first",
    ),
    "mapping": (
        'version = 1\nprecision = "bf16"\n[[tensor]]\nreference = "0"\ntarget = "1"\n',
        "trace reference.npz target.npz --map f.toml",
    ),
}
SAVED = {
    "a byte order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CR": lambda text: text.replace("\n", "\r"),
    "capitals": str.upper,
    "a title and empty rows": lambda text: "# Mod\u00e8le\n\n" + text.replace("\n", " \n\t\n  "),
}
BROKEN = {
    "line 1: .* a title or a remark needs #": lambda text: "My model\n" + text,
    "an entry is KEY = VALUE": lambda text: "version: 1\n" + text,
    "quotes must be straight": lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", text),
    "a word goes in quotes": lambda text: text.replace('"', ""),
    "no-break space": lambda text: text.replace(" =", "\u00a0="),
    "not text in UTF-8": lambda text: ("# Mod\u00e8le\n" + text).encode("cp1252"),
    "broken UTF-16": lambda text: text.encode("utf-16")[:-1],
    "is given twice": lambda text: text + text.splitlines()[-1].capitalize(),
}


def write(file, content):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(params=FILES)
def run_on(request, opdiff_command, tmp_path):
    """Runs the command on a change of the clean file."""
    clean, command = FILES[request.param]
    x = np.random.default_rng(0).standard_normal((16, 32), np.float32)
    np.savez(tmp_path / "reference.npz", **{"0": x})
    np.savez(tmp_path / "target.npz", **{"1": x.astype(np.float16).astype(np.float32)})

    def run(change):
        write(tmp_path / "f.toml", change(clean))
        return opdiff_command(*command.split())

    return run


def test_toml_as_it_is_saved(run_on):
    def outcome(change):
        done = run_on(change)
        assert done.returncode == 0, done.stdout + done.stderr
        return re.sub(r", in [\d.]+ s", "", done.stdout.splitlines()[-1])

    outcome(str)  # a gate's first recording says more
    clean = outcome(str)
    assert {form: outcome(change) for form, change in SAVED.items()} == dict.fromkeys(SAVED, clean)


def test_broken_toml_is_refused_with_its_cause(run_on):
    for cause, change in BROKEN.items():
        done = run_on(change)
        assert done.returncode == 2, cause
        assert re.match(f"opdiff: 'f.toml'.*{cause}", done.stderr)


SCORES = "run;Pr\u00e9cision \u00e9lev\u00e9e\n1;71,2\u00a0%\n2;71,8\u00a0%\n3;70,9\u00a0%\n"


@pytest.mark.parametrize(
    "saved",
    [
        unicodedata.normalize("NFD", SCORES),
        SCORES.upper(),
        SCORES.encode("cp1252"),
        SCORES.encode("utf-16"),
    ],
    ids=["decomposed", "capitals", "Windows-1252", "UTF-16"],
)
def test_a_metric_with_accents_keeps_its_name(opdiff_command, tmp_path, saved):
    write(tmp_path / "before.csv", SCORES)
    write(tmp_path / "after.csv", saved)
    allowance = unicodedata.normalize("NFD", "PR\u00c9CISION*=3pp")
    done = opdiff_command("quality", "before.csv", "after.csv", "--allow", allowance, "--json", "-")
    assert done.returncode == 0, done.stderr
    (metric,) = json.loads(done.stdout)["metrics"]
    assert metric["name"] == "pr\u00e9cision_\u00e9lev\u00e9e"
    assert metric["after"]["scores"] == [0.712, 0.718, 0.709]
