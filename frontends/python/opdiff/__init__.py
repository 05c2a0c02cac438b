"""Judges ML kernels against an fp64 reference, with tolerances measured for each case."""

from ._calling import Unsupported
from ._check import check, kernel
from ._compare import compare
from ._core import UsageError, __version__
from ._report import Report
from ._verify import verify

__all__ = [
    "Report",
    "Unsupported",
    "UsageError",
    "__version__",
    "check",
    "compare",
    "kernel",
    "verify",
]
