"""Judges ML kernels against an fp64 reference, with tolerances measured for each case."""

from ._check import check, kernel
from ._compare import compare
from ._core import UsageError, __version__
from ._record import record
from ._report import Report
from ._tensors import Unsupported
from ._verify import reference, verify

__all__ = [
    "Report",
    "Unsupported",
    "UsageError",
    "__version__",
    "check",
    "compare",
    "kernel",
    "record",
    "reference",
    "verify",
]
