"""The gate on operator cases: changed bits and wrong results are told apart."""

import shutil
import subprocess
from pathlib import Path

from gate_support import Gate

INCLUDE = Path(__file__).parents[2] / "targets/plugin/include"
KERNEL = """#include <opdiff/plugin.h>
static int calls;
static int run(const opdiff_call* call) {
  const int64_t m = opdiff_size(call, "m"), n = opdiff_size(call, "n"), k = opdiff_size(call, "k");
  const float *a = opdiff_data(call, "a"), *b = opdiff_data(call, "b");
  const int backwards = BACKWARDS;
  for (int64_t i = 0; i < m * n; ++i) {
    float sum = 0;
    for (int64_t step = FIRST; step < k; ++step) {
      const int64_t p = backwards ? k - 1 - step : step;
      sum += a[i / n * k + p] * b[p * n + i % n];
    }
    ((float*)opdiff_data(call, "c"))[i] = sum;
  }
  return OPDIFF_OK;
}
OPDIFF_PLUGIN({"gemm path=fp32", run})
"""
HEAD = 'baseline = "baseline"\n[[suite]]\nname = "kernels"\n'


def build(gate, backwards="0", first=0, level="-O1"):
    words = ["cc", "-shared", "-fPIC", level, f"-I{INCLUDE}", gate.write("gemm.c", KERNEL)]
    flags = [f"-DBACKWARDS={backwards}", f"-DFIRST={first}", "-o", gate.folder / "mine.so"]
    subprocess.run(words + flags, check=True)


def test_bits_and_tolerance_are_separate_answers(tmp_path):
    gate = Gate(
        tmp_path / "one", HEAD + 'target = "./mine.so"\nset = { m = 9, n = 17, k = [33, 64] }'
    )
    build(gate)
    gate.record()
    build(gate, level="-O0")
    gate.check(says="new build")
    shutil.copytree(gate.folder, tmp_path / "two")
    Gate(tmp_path / "two", gate.file.read_text()).check()

    build(gate, backwards="1")
    cases = gate.cases(status=1, says="still within tolerance")
    assert {case["answer"] for case in cases.values()} == {"same", "changed"}
    gate.variables = {"OMP_NUM_THREADS": "17"}
    gate.check(status=2, says="variable.OMP_NUM_THREADS")

    stored = gate.stored()
    build(gate, first=1)
    assert (
        "wrong" in gate.answers(status=1, says="the bits changed, and the result is wrong").values()
    )
    gate.record(status=1, says="wrong")
    gate.variables = {}
    build(gate, backwards="++calls % 2")
    assert "unstable" in gate.answers(status=1).values()
    gate.record(status=1, says="differs between two runs")
    assert gate.stored() == stored


def test_a_built_in_target_takes_a_line_for_each_case(tmp_path):
    gate = Gate(tmp_path, HEAD + 'target = "cpu"\nop = "softmax"\npath = "bf16"\ntags = "rows"\n')
    gate.record()
    whole = gate.answers("--threads", 1)
    assert len(gate.stored()["suites/kernels/cases.jsonl"].splitlines()) == len(whole) > 20
    first, second = gate.answers("--shard", "1/2"), gate.answers("--shard", "2/2")
    assert len(first) + len(second) == len(whole)
    assert {**first, **second} == whole
    gate.add("seed = 1")
    assert set(gate.answers(status=1).values()) == {"added", "vanished"}


def test_an_accepted_drift_never_covers_a_wrong_result(tmp_path):
    case = "gemm path=fp32 m=9 n=17 k=33 inputs=normal seed=0"
    gate = Gate(tmp_path, f'{HEAD}target = "./mine.so"\ncases = "{case}"\n')
    build(gate)
    gate.record()
    text = gate.file.read_text()
    for change, status in [({"backwards": "1"}, 0), ({"first": 1}, 1)]:
        gate.write("gate.toml", text)
        build(gate, **change)
        ((name, result),) = gate.cases(status=1).items()
        words = ["--case", name, "--hash", result["hash"], "--reason", "x", "--impact", "y"]
        gate.run("accept", *words, status=0)
        gate.check(status=status)
    (tmp_path / "mine.so").unlink()
    gate.check(status=2, says="mine.so")
