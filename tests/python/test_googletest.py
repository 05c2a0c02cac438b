"""The GoogleTest macros, through a program that uses them; and the four ways side by side."""

import json
import os
import subprocess

import h5py
import numpy as np
import pytest

import opdiff

SUBJECT = os.environ.get("OPDIFF_GTEST_SUBJECT")
pytestmark = pytest.mark.skipif(not SUBJECT, reason="the program needs CUDA's headers")


def run(*arguments, **environment):
    return subprocess.run(
        [SUBJECT, *arguments], env={**os.environ, **environment}, capture_output=True, text=True
    )


def test_sound_kernels_pass_whole_and_in_shards():
    whole = run("--gtest_filter=Sound.*")
    assert whole.returncode == 0, whole.stdout
    assert "[       OK ] Sound.Launch/fp32_m3_n6_k7_normal" in whole.stdout
    shards = [
        run("--gtest_filter=Sound.*", GTEST_TOTAL_SHARDS="2", GTEST_SHARD_INDEX=i) for i in "01"
    ]
    assert sum(shard.stdout.count(" OK ]") for shard in shards) == whole.stdout.count(" OK ]")


def test_with_no_gpu_the_tests_are_listed_and_skip():
    assert "Launch/fp32_coverage" in run("--gtest_list_tests", NO_GPU="1").stdout
    output = run("--gtest_filter=Sound.Launch/*", NO_GPU="1").stdout
    assert "no GPU can be used" in output
    assert " OK ]" not in output


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("Term/fp32_m109_n6_k7_normal", "--gtest_filter=Faulty.Term/fp32_m109_n6_k7_normal"),
        ("Type/*", "a holds bf16, and cannot be viewed as fp16"),
        ("Statement/*", "unknown path 'bf17'"),
        ("Parameters/*", "more outputs than the case has (c)"),
        ("Skips/*", "[  FAILED  ] Faulty.Skips/fp32_coverage"),
        ("Overrun/*", "out-of-bounds: writes 1 element outside c"),
        ("Launch/*", "crash: CUDA: an imitated error"),
        ("Matcher", "c[m=1, n=1] = 23, expected 22"),
    ],
)
def test_a_fault_fails_and_says_why(test, words):
    result = run(f"--gtest_filter=Faulty.{test}")
    assert result.returncode == 1
    assert words in result.stdout


def test_the_environment_sets_the_seed():
    assert "seed=5" in run("--gtest_filter=Faulty.Term/*", OPDIFF_SEED="5").stdout


def test_the_four_ways_give_the_same_findings(opdiff_command, tmp_path):
    def gemm(a, b):
        return (a[:, None, 1:] * b[:, 1:]).cumsum(-1)[..., -1]

    def findings(report):
        return [
            (case["case"], case["findings"]) for case in json.loads(report)["sections"][0]["cases"]
        ]

    stated = [
        "--op=gemm",
        "--path=fp32",
        "--set=m=109",
        "--set=n=6",
        "--set=k=7",
        "--set=axes.b=n,k",
    ]
    in_python = findings(
        opdiff.check(
            "gemm", gemm, path="fp32", m=109, n=6, k=7, axes={"b": "n k"}, framework="numpy"
        ).to_json()
    )
    assert all(found for _, found in in_python[1:])

    plugin = os.path.join(os.path.dirname(SUBJECT), "libopdiff_testing_plugin.so")
    assert (
        findings(opdiff_command("run", "--target", plugin, *stated, "--json=-").stdout) == in_python
    )

    opdiff_command("export", "cases", *stated)
    for file in (tmp_path / "cases/inputs").iterdir():
        with h5py.File(file) as case:
            np.save(tmp_path / "cases/outputs" / file.stem, gemm(case["a"][:], case["b"][:]))
    assert findings(opdiff_command("check", "cases", "--json=-").stdout) == in_python

    in_googletest = run("--gtest_filter=Faulty.Term/*").stdout
    for _, found in in_python:
        assert all(f["message"] in in_googletest and f["cluster"] in in_googletest for f in found)
