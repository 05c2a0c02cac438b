"""The `opdiff` command of a wheel. It lies outside the package, which takes long to import."""

import os
import signal
import sys


def main() -> None:
    """Becomes the program that the package carries. FILE.py:FUNCTION then runs in this Python."""
    os.environ.setdefault("OPDIFF_PYTHON", sys.executable)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "opdiff", "bin", "opdiff")
    os.execv(program, ["opdiff", *sys.argv[1:]])
