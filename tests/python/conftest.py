"""ctest sets PYTHONPATH to the build's package, and OPDIFF_COMMAND to its command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def opdiff_command(tmp_path):
    """Runs the command in a folder of its own."""

    def run(*arguments):
        return subprocess.run(
            [os.environ["OPDIFF_COMMAND"], *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "OPDIFF_PYTHON": sys.executable},
            capture_output=True,
            text=True,
        )

    return run


@pytest.fixture
def build_gemm(tmp_path):
    """Compiles examples/signoff/gemm.c into that folder."""
    root = Path(__file__).parents[2]

    def build(name, *flags):
        include, source = root / "targets/plugin/include", root / "examples/signoff/gemm.c"
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", include, source, *flags, "-o", name]
        subprocess.run(command, cwd=tmp_path, check=True)
        return name

    return build


@pytest.fixture
def trace(opdiff_command):
    """Runs opdiff trace. Gives its JSON, or its text where it could not judge."""

    def run(*arguments, status=0):
        result = opdiff_command("trace", *arguments, "--json", "-")
        assert result.returncode == status, result.stderr
        return result.stderr if status == 2 else json.loads(result.stdout)

    return run
