"""ctest sets PYTHONPATH to the build's package, and OPDIFF_COMMAND to its command."""

import os
import subprocess
import sys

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
