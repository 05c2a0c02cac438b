"""opdiff bench. Verdicts come from made-up times, so that no test depends on a speed."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CASE = "gemm path=fp32 m=10 n=16 k=16"
BRIEFLY = ("--seconds", 0)


@pytest.fixture
def bench(opdiff_command, tmp_path):
    """Gives the exit status, the report's benchmarks, and all that was printed."""

    def run(*arguments):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        done = opdiff_command("bench", *arguments, "--json", report)
        entries = json.loads(report.read_text())["benchmarks"] if report.exists() else []
        return done.returncode, entries, done.stdout + done.stderr

    return run


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    plugin = ["cc", "-O2", "-shared", "-fPIC", f"-I{ROOT}/targets/plugin/include", "kernel.c"]
    for words in (
        [*plugin, "-o", folder / "right.so"],
        [*plugin, "-DWRONG=1", "-o", folder / "wrong.so"],
        ["c++", "program.cpp", "-lbenchmark", "-o", folder / "program"],
    ):
        subprocess.run(words, cwd=ROOT / "tests/regression", check=True)
    return folder


def outcomes(entries):
    return [entry["outcome"] for entry in entries]


def rows(name, time, count=9, step=0.001, **more):
    times = [time * (1 + step * i) for i in range(count)]
    row = {"name": name, "run_name": name, "run_type": "iteration", "time_unit": "ns"}
    return [row | {"real_time": each, "cpu_time": each} | more for each in times]


@pytest.fixture
def compare(bench, tmp_path):
    def run(old, new, *options, host="a"):
        for name, entries, where in (("old", old, "a"), ("new", new, host)):
            report = {"context": {"host_name": where}, "benchmarks": entries}
            (tmp_path / f"{name}.json").write_text(json.dumps(report))
        status, entries, text = bench("compare", "old.json", "new.json", *options)
        return status, outcomes(entries), text

    return run


@pytest.mark.parametrize(
    ("new", "status", "outcome"),
    [
        (rows("a", 1000), 0, "same"),
        (rows("a", 1, time_unit="us"), 0, "same"),
        (rows("a", 500), 0, "faster"),
        (rows("a", 1.3e-3, time_unit="ms"), 1, "slower"),
        (rows("a", 1070), 2, "ambiguous"),
        (rows("a", 1100), 1, "slower"),
        (rows("a", 1100, count=3), 2, "ambiguous"),
        (rows("a", 1000, count=8) + rows("a", 100_000, count=2), 2, "ambiguous"),
        (rows("a", 3000, count=1), 2, "ambiguous"),
        (rows("a", 3000, cpu_time=1000), 1, "slower"),
        (rows("a", 2000, step=0.02, cpu_time=1000), 2, "ambiguous"),
        (rows("a", 0), 2, "not timed"),
        (rows("a", 0, skipped=True, skip_message="no GPU"), 2, "not timed"),
        (rows("a", 0, error_occurred=True, error_message="broke"), 1, "failed"),
    ],
)
def test_files_get_each_verdict(compare, new, status, outcome):
    assert compare(rows("a", 1000), new)[:2] == (status, [outcome])


def test_a_benchmark_that_no_longer_waits_is_not_the_same(compare):
    assert compare(rows("a", 1000, cpu_time=100), rows("a", 100))[1] == ["faster"]
    _, found, text = compare(rows("a", 200, step=0.02, cpu_time=100), rows("a", 100))
    assert found == ["ambiguous"]
    assert "own waiting" in text


def test_what_one_side_lacks_is_no_pass(compare):
    status, found, _ = compare(rows("a", 1) + rows("gone", 1), rows("a", 1) + rows("added", 1))
    assert (status, found) == (2, ["same", "not compared", "not timed"])


def test_another_machine_is_never_called_slower(compare):
    status, found, text = compare(rows("a", 1), rows("a", 3), host="b")
    assert (status, found) == (2, ["ambiguous"])
    assert "another machine (host_name: a -> b)" in text
    assert compare(rows("a", 1), rows("a", 3), "--any-machine", host="b")[0] == 1


def test_a_rate_by_the_processors_time_gives_the_right_bytes(compare, tmp_path):
    waiting = rows("a", 4000, count=1, cpu_time=1000, bytes_per_second=1e9)
    compare(waiting, waiting)
    (entry,) = json.loads((tmp_path / "report.json").read_text())["benchmarks"]
    assert entry["bytes_per_second"] == pytest.approx(0.25e9)


def test_margin_and_drift_move_the_verdict(compare):
    assert compare(rows("a", 100), rows("a", 107), "--drift", "0")[1] == ["slower"]
    assert compare(rows("a", 100), rows("a", 110), "--drift", "10")[1] == ["ambiguous"]
    assert compare(rows("a", 100), rows("a", 110), "--margin", "15%")[1] == ["same"]


def test_namesakes_stay_apart_and_old_files_name_their_aggregates(compare):
    def pair(second):
        return rows("a", 1, family_index=0) + rows("a", second, family_index=1)

    assert compare(pair(50), pair(100))[1] == ["same", "slower"]
    old = [{"name": "b", "real_time": time} for time in (100.9, 101, 101.1)]
    old += [{"name": "b_mean", "real_time": 101}, {"name": "b_stddev", "real_time": 1}]
    assert compare(old, rows("b", 101))[1] == ["same"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Benchmark  Time  CPU", "not JSON"),
        ("[]", "no list of benchmarks"),
        ('{"benchmarks": []}', "no benchmark"),
        ('{"benchmarks": [3]}', "no name"),
        ('{"benchmarks": [{"name": "a", "real_time": NaN}]}', "a: its real_time is not a time"),
        ('{"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "h"}]}', "time unit"),
        (
            '{"context": {"opdiff": {"format": "opdiff-times", "version": 2}}, "benchmarks": []}',
            "version",
        ),
    ],
)
def test_broken_files_are_refused_with_the_cause(bench, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    status, _, said = bench("compare", "bad.json", "bad.json")
    assert status == 2
    assert "bad.json" in said
    assert cause in said


@pytest.mark.parametrize("only_aggregates", ["true", "false"])
def test_reads_what_google_benchmark_writes(bench, built, tmp_path, only_aggregates):
    options = ["min_time=0.001", "repetitions=3", f"report_aggregates_only={only_aggregates}"]
    words = [f"--benchmark_{option}" for option in [*options, "out=real.json"]]
    subprocess.run([built / "program", *words], cwd=tmp_path, check=True, capture_output=True)
    status, entries, _ = bench("compare", "real.json", "real.json")
    assert status == 1
    assert [entry["name"] for entry in entries] == ["sum/10000", "sum/100000", "broken"]
    assert entries[2]["message"] == "failed: no device"
    theirs = {
        row["name"]: row for row in json.loads((tmp_path / "real.json").read_text())["benchmarks"]
    }
    typical = theirs["sum/10000_mean" if only_aggregates == "true" else "sum/10000_median"]
    assert entries[0]["seconds"] == pytest.approx(1e-6 * typical["real_time"])
    assert entries[0]["interval"][0] < entries[0]["ratio"] == 1 < entries[0]["interval"][1]


def test_version_1_of_saved_times_is_read(bench):
    sample = ROOT / "tests/regression/times-version-1.json"
    status, (entry,), _ = bench("compare", sample, sample)
    assert (status, entry["target"], entry["outcome"]) == (0, "cpu", "same")
    assert entry["flops_per_second"] * entry["seconds"] == pytest.approx(2 * 64**3)


def test_programs_take_turns(bench, tmp_path):
    for name, second in (("old", 100), ("new", 110)):
        results = json.dumps({"benchmarks": rows("a", 50) + rows("b", second)})
        (tmp_path / name).write_text(
            f"#!/bin/sh\necho {name} >>turns\nfor word; do case $word in --benchmark_out=*)\n"
            f"echo '{results}' >\"${{word#*=}}\";; esac; done"
        )
        (tmp_path / name).chmod(0o755)
    status, entries, _ = bench("programs", "./old", "./new")
    assert (status, outcomes(entries)) == (1, ["same", "slower"])
    assert (tmp_path / "turns").read_text().split()[:4] == ["old", "new", "new", "old"]
    for program, cause in (("false", "exited with status 1"), ("true", "wrote no results")):
        status, _, text = bench("programs", "./old", program)
        assert status == 2
        assert cause in text


def test_real_programs_get_their_arguments(opdiff_command, built):
    program = built / "program"
    only = "--benchmark_filter=sum/10000$"
    done = opdiff_command(
        "bench", "programs", program, program, *BRIEFLY, "--json", "-", "--", only
    )
    (entry,) = json.loads(done.stdout)["benchmarks"]
    assert entry["name"] == "sum/10000"
    assert 0 < entry["interval"][0] <= entry["ratio"] <= entry["interval"][1]


def test_only_kernels_that_pass_are_timed(bench, built, tmp_path):
    right, wrong = built / "right.so", built / "wrong.so"
    status, (entry,), _ = bench("--target", wrong, "--case", CASE, "--save", "times.json")
    assert not (tmp_path / "times.json").exists()
    assert (status, entry["outcome"], "seconds" in entry) == (1, "failed", False)
    status, (entry,), _ = bench("--target", right, "--against", wrong, "--case", CASE, *BRIEFLY)
    assert (status, entry["outcome"], "ratio" in entry) == (2, "not compared", False)


def test_a_kernel_that_is_right_only_at_the_timed_size_is_not_timed(bench, tmp_path):
    (tmp_path / "k.py").write_text(
        "def f(a, b):\n    k = len(b) // 8 * 8\n    return a[:, :k] @ b[:k]"
    )
    status, entries, _ = bench("--target", "k.py:f", "--op", "gemm", "--path", "fp32")
    assert (status, outcomes(entries)) == (1, ["failed"])


def test_two_plugins_are_compared(bench, built):
    plugin = built / "right.so"
    _, (entry,), _ = bench("--target", plugin, "--against", plugin, "--case", CASE, *BRIEFLY)
    assert 0 < entry["interval"][0] <= entry["ratio"] <= entry["interval"][1]
    sha256 = hashlib.sha256(plugin.read_bytes()).hexdigest()
    assert entry["identity"]["target.sha256"] == entry["identity_before"]["target.sha256"] == sha256
    assert entry["flops_per_second"] * entry["seconds"] == pytest.approx(2 * 10 * 16 * 16)
    assert entry["bytes_per_second"] * entry["seconds"] == pytest.approx(4 * (160 + 256 + 160))


def test_cases_follow_the_statement(bench, tmp_path):
    (tmp_path / "k.py").write_text(
        "import opdiff\n"
        "@opdiff.kernel('gemm', path='fp32', k=[16, 48], multiple_of={'m': 7}, max_shapes=2)\n"
        "def f(a, b):\n    return a @ b"
    )
    status, entries, _ = bench("--target", "k.py:f", "--set", "n=8,24", *BRIEFLY)
    assert status == 0
    assert [entry["name"] for entry in entries] == [
        f"gemm path=fp32 m=259 n={n} k=48 inputs=normal seed=0/cold" for n in (8, 24)
    ]


@pytest.mark.parametrize(("framework", "cache"), [("numpy", "cold"), ("torch", "warm")])
def test_python_functions_get_rotated_and_restored_tensors(bench, tmp_path, framework, cache):
    (tmp_path / "k.py").write_text(f"""
import numpy as np, opdiff
@opdiff.kernel("softmax", path="fp32", inplace=["x"], framework="{framework}")
def f(x):
    x = np.asarray(x)
    with open("calls", "a") as log:
        print(x.ctypes.data, x[0, 0], file=log)
    np.exp(x - x.max(1, keepdims=True), out=x)
    x /= x.sum(1, keepdims=True)
""")
    case = "softmax path=fp32 rows=4 n=64"
    assert bench("--target", "k.py:f", "--case", case, "--cache", cache, *BRIEFLY)[0] == 0
    calls = [line.split() for line in (tmp_path / "calls").read_text().splitlines()]
    assert len({value for _, value in calls}) == 1
    assert (calls[-1][0] == calls[-2][0]) == (cache == "warm")


@pytest.mark.parametrize("ending", ["os.abort()", "1 / 0"])
def test_a_kernel_that_breaks_while_it_is_timed_fails(bench, tmp_path, ending):
    (tmp_path / "k.py").write_text(
        "import itertools, os\ncalls = itertools.count()\n"
        f"def f(a, b):\n    return a @ b if next(calls) < 10 else {ending}"
    )
    status, (entry,), _ = bench("--target", "k.py:f", "--case", CASE)
    assert (status, "seconds" in entry) == (1, False)
    assert "while it was timed" in entry["message"]


def test_saved_times_are_a_baseline(bench, built, tmp_path):
    assert bench("--target", "cpu", "--case", CASE, "--save", "times.json", *BRIEFLY)[0] == 0
    saved = json.loads((tmp_path / "times.json").read_text())
    assert [row.get("aggregate_name") for row in saved["benchmarks"][-4:]] == [
        None,
        "mean",
        "median",
        "stddev",
    ]

    def against(factor, *options):
        scaled = [row | {"real_time": factor} for row in saved["benchmarks"]]
        (tmp_path / "old.json").write_text(json.dumps(saved | {"benchmarks": scaled}))
        status, entries, _ = bench(
            "--target", built / "right.so", "--baseline", "old.json", *BRIEFLY, *options
        )
        return status, outcomes(entries)

    assert against(1e-9, "--case", CASE) == (1, ["slower"])
    assert against(1e15, "--case", CASE) == (0, ["faster"])
    assert against(1e15, "--case", CASE, "--cache", "warm") == (2, ["not compared"])
    saved["context"]["opdiff"]["machine"]["cpu.model"] = "another"
    assert against(1e-9, "--case", CASE) == (2, ["ambiguous"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--against", "cpu"], "needs one --target"),
        (["--baseline", "old.json", "--save", "old.json"], "both 'old.json'"),
        (["--baseline", "absent.json"], "absent.json"),
        (["--save", "absent/times.json"], "cannot write"),
        (["--margin", "much"], "--margin must be a number"),
        (["--against", "cpu", "--baseline", "old.json"], "excludes"),
        (["--baseline", "old.json", "compare", "old.json", "old.json"], "after 'compare'"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(bench, tmp_path, arguments, cause):
    (tmp_path / "old.json").write_text("precious")
    status, _, text = bench(*arguments)
    assert status == 2
    assert cause in text
    assert (tmp_path / "old.json").read_text() == "precious"
