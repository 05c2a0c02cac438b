"""A function against opdiff's own cases."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from ._calling import Caller, Function, name_of
from ._core import Kernel, Plan, UsageError
from ._float_mode import in_own_mode
from ._identity import inspector
from ._report import Report
from ._statements import statement_of
from ._tensors import usual_framework

_F = TypeVar("_F", bound=Function)


def kernel(op: str, /, **statement: Any) -> Callable[[_F], _F]:
    """Attaches a statement to a function, for `check` and for `--target FILE.py:FUNCTION`."""

    def attach(function: _F) -> _F:
        function.__opdiff__ = op, statement  # type: ignore[attr-defined]
        return function

    return attach


def kernel_of(function: Function, op: str, keywords: Mapping[str, Any], file: str = "") -> Kernel:
    """With no `op`, that of the attached statement, if there is one."""
    own_op, attached = getattr(function, "__dict__", {}).get("__opdiff__", (op, {}))
    if op and op != own_op:
        raise UsageError(f"{name_of(function)} states that it is {own_op}, not {op}")
    caller = Caller(function)
    statement = statement_of(own_op, {**attached, **keywords})
    return Kernel(statement, caller, caller.receives, caller.not_covered, inspector(function, file))


@in_own_mode
def plan(
    op: str,
    function: Function,
    /,
    *,
    tier: str = "quick",
    seed: int = 0,
    suite: str | os.PathLike[str] | None = None,
    tolerance: str | os.PathLike[str] | None = None,
    case: str | Sequence[str] = (),
    isolate: bool = False,
    **statement: Any,
) -> Plan:
    """The cases that `check` runs."""
    if not isinstance(op, str) or not op:
        raise UsageError(f"the first argument is an operator's name, such as 'gemm', not {op!r}")
    own = kernel_of(
        function, op, {k: v for k, v in statement.items() if k != "path" or v is not None}
    )
    if isolate:
        from ._worker import pack

        own = own.isolated(sys.executable, pack(function, usual_framework()))
    cases = [case] if isinstance(case, str) else list(case)
    return Plan(
        name_of(function),
        own,
        str(tier),
        str(seed),
        os.fspath(suite or ""),
        os.fspath(tolerance or ""),
        cases,
    )


def check(
    op: str,
    function: Function,
    /,
    path: str | Sequence[str] | None = None,
    *,
    tier: Literal["quick", "full"] = "quick",
    seed: int = 0,
    suite: str | os.PathLike[str] | None = None,
    tolerance: str | os.PathLike[str] | None = None,
    case: str | Sequence[str] = (),
    isolate: bool = False,
    **statement: Any,
) -> Report:
    """Judges a function on opdiff's own inputs, over a whole suite.

    The function gets the operator's tensors by position. It gets an option, a tensor that an option
    adds, or a poisoned `out`, by keyword where its signature names it. It may raise `Unsupported`.

    Args:
        op: An operator that `opdiff list` shows, such as "gemm".
        function: The kernel.
        path: The precision path that it follows, such as "bf16", or several.
        tier: "full" has more shapes and inputs.
        seed: Changes the input bits.
        suite: A TOML file of statements and a model's shapes.
        tolerance: A file that `opdiff calibrate` wrote.
        case: The text of a case to run in place of the suite.
        isolate: Runs it in a worker process, so that a crash or a hang costs one case.
        **statement: Sizes and options, of which a list is swept; and `multiple_of`, `where`,
            `max_shapes`, `shapes`, `axes`, `strided`, `inplace`, `alignment`, `deterministic`,
            `invariant`, `far`, `framework`, `device` and `timeout`.

    Raises:
        UsageError: For anything wrong with the arguments. A kernel that fails raises nothing.
    """
    cases = plan(
        op,
        function,
        path=path,
        tier=tier,
        seed=seed,
        suite=suite,
        tolerance=tolerance,
        case=case,
        isolate=isolate,
        **statement,
    )
    return Report(cases.run())
