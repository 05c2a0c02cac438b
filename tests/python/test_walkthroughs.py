"""Runs the console blocks of the pages that promise it, and finds each line of output they show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
STATUSES = {"FAILED": 1, "COULD NOT JUDGE": 2, "opdiff": 2}


def steps_of(page):
    steps = []
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.splitlines():
            if line.startswith("$ "):
                steps.append((line[2:], []))
            else:
                steps[-1][1].append(line)
    return steps


needs_a_model = pytest.mark.skipif(
    "OPDIFF_TEST_FULL" not in os.environ, reason="it downloads a model; set OPDIFF_TEST_FULL"
)
PAGES = ["signoff", "calibration", "shards", "command-line"]


@pytest.mark.parametrize("page", [*PAGES, pytest.param("migration", marks=needs_a_model)])
def test_the_commands_do_what_the_page_shows(page, tmp_path):
    for folder in ("examples", "targets/plugin/include"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    steps = steps_of(ROOT / "docs" / f"{page}.md")
    assert steps
    folders = [Path(os.environ["OPDIFF_COMMAND"]).parent, Path(sys.executable).parent]
    output = subprocess.run(
        ["bash", "-c", "".join(f'{command}\necho "[status $?]"\n' for command, _ in steps)],
        cwd=tmp_path,
        env={**os.environ, "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    results = re.findall(r"(.*?)\[status (\d+)\]\n", output, re.DOTALL)
    for (command, shown), (printed, status) in zip(steps, results, strict=True):
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", printed, re.MULTILINE), f"{command}\n{printed}"
        expected = max((STATUSES.get(line.partition(":")[0], 0) for line in shown), default=0)
        assert int(status) == expected, f"{command}\n{printed}"
