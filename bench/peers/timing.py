"""Measures the two sides of a row in turn, and prints the table."""

import ctypes
import json
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

Action = Callable[[], object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    extra_bytes: float | None = None


@dataclass(frozen=True)
class Sides:
    """An action that returns a `Cost` has measured itself."""

    ours: Action
    theirs: Sequence[Action] = ()  # the fastest counts
    alone: Sequence[Action] = ()  # PyTorch's operator, with no conversion or comparison
    operations: float = 0  # for a row whose goal is a rate


@dataclass(frozen=True)
class Row:
    name: str
    prepare: Callable[[], Sides]
    goal: str = ""


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def burst(action):
    """The best of some calls in a row, and how far the first raised the resident memory."""
    time.sleep(0.03)  # until the other side's threads have stopped spinning
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, times, costs = peak_bytes(), [], []
    while sum(times) < 0.1 or (len(times) < 2 and sum(times) < 1):
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
        cost = result if isinstance(result, Cost) else Cost(times[-1], peak_bytes() - before)
        costs.append(cost)
        del result
    return Cost(min(cost.seconds for cost in costs), costs[0].extra_bytes)


def measure(actions, seconds):
    """Each action's best time. Memory is the last round's, when libraries have long been loaded."""
    costs = [[] for _ in actions]
    start = time.perf_counter()
    while time.perf_counter() - start < (10 if len(costs[0]) < 2 else seconds):
        for action, own in zip(actions, costs, strict=True):
            own.append(burst(action))
    return [Cost(min(cost.seconds for cost in own), own[-1].extra_bytes) for own in costs]


def run(*words):
    """A program that must succeed."""
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def timed(*words):
    """The same as an action. Its memory is not this process's, and is left out."""
    start = time.perf_counter()
    run(*words)
    return Cost(time.perf_counter() - start)


def benchmark(build, name):
    """An action that takes its cost from the one benchmark of opdiff_bench that starts so."""

    def action():
        options = "--benchmark_format=json", "--benchmark_min_time=0.2"
        text = run(build / "opdiff_bench", f"--benchmark_filter=^{name}", *options)
        (entry,) = json.loads(text)["benchmarks"]
        assert not entry.get("error_occurred"), entry["error_message"]
        unit = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}[entry["time_unit"]]
        return Cost(entry["real_time"] * unit, entry.get("extra_bytes"))

    return action


def cells_of(sides, seconds):
    def time_and_speed(cost):
        if cost is None:
            return ["", ""]
        return [f"{cost.seconds * 1e3:.2f}", f"{cost.seconds / ours.seconds:.1f}x"]

    def memory(cost):
        return "" if cost is None or cost.extra_bytes is None else f"{cost.extra_bytes / 2**20:.0f}"

    ours, *rest = measure([sides.ours, *sides.theirs, *sides.alone], seconds)
    theirs, alone = (
        min(costs, key=lambda cost: cost.seconds, default=None)
        for costs in (rest[: len(sides.theirs)], rest[len(sides.theirs) :])
    )
    whole = time_and_speed(theirs)
    if sides.operations:
        whole[1] = f"{sides.operations / ours.seconds / 1e9:.1f} G/s"
    return [time_and_speed(ours)[0], *whole, *time_and_speed(alone), memory(ours), memory(theirs)]


def show(rows, seconds):
    def line(name, cells, goal):
        print(f"{name:{width}}", *(f"{cell:>9}" for cell in cells), f" {goal}".rstrip(), flush=True)

    width = max(len(row.name) for row in rows)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    print(f"{processor}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
    print("Best times. 'alone' is PyTorch's fp64 operator, with no conversion or comparison.")
    line("", ["opdiff", "PyTorch", "", "alone", "", "opdiff", "PyTorch"], "")
    line("", ["ms", "ms", "speed", "ms", "speed", "+MiB", "+MiB"], "goal")
    for row in rows:
        line(row.name, cells_of(row.prepare(), seconds), row.goal)
