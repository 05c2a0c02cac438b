"""A suite as parametrised pytest tests."""

from collections.abc import Callable
from typing import Any

import pytest

from ._calling import Function
from ._check import plan
from ._core import Unit
from ._report import Report

__all__ = ["suite"]


def suite(
    op: str, function: Function, /, path: Any = None, **arguments: Any
) -> Callable[..., None]:
    """A test with a parameter for each case, to be given a name that starts with `test`.

    The arguments are those of `opdiff.check`. A case that is unsupported or mistrusted is skipped;
    the parameter `coverage` fails if that leaves a whole probe or input family unjudged.

        test_gemm = opdiff.testing.suite("gemm", my_gemm, path="bf16")
    """
    units = plan(op, function, path=path, **arguments).units()

    @pytest.mark.parametrize("case", units, ids=[unit.name for unit in units])
    def test(_instance: object = None, /, *, case: Unit) -> None:
        report = Report(case.run())
        if report.verdict == "unjudged" and case.may_skip:
            pytest.skip(report.cause)
        if not report:
            pytest.fail(str(report), pytrace=False)

    return test
