"""The caller's own tensors against the reference."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._core import Buffer, Statement, UsageError
from ._float_mode import in_own_mode
from ._report import Report
from ._statements import statement_of
from ._tensors import NumPy, is_number, is_tensor, to_buffer


def _input(name: str, value: object) -> Buffer:
    buffer = to_buffer(value)
    if isinstance(buffer, str):
        raise UsageError(f"{name} is {buffer}, which opdiff cannot read")
    return buffer


def _call(
    op: str, inputs: Any, path: str | None, options: dict[str, Any]
) -> tuple[Statement, list[Buffer], list[tuple[str, Buffer]]]:
    """The statement, the inputs in order, and those by name."""
    if is_tensor(path):
        raise UsageError("several inputs go in one tuple, as in verify('gemm', (a, b), c)")
    if isinstance(inputs, Mapping):
        inputs, options = (), {**inputs, **options}
    elif is_tensor(inputs) or not isinstance(inputs, Iterable):
        inputs = (inputs,)
    for name, value in options.items():
        if name.endswith("_scale") and isinstance(value, float):
            import numpy as np

            options[name] = np.full(1, value, np.float32)
    tensors = {
        name: value for name, value in options.items() if is_tensor(value) and not is_number(value)
    }
    rest = {
        name: value for name, value in options.items() if name not in tensors and value is not None
    }
    return (
        statement_of(op, {"path": path, **rest}),
        [_input(f"input {i}", value) for i, value in enumerate(inputs)],
        [(name, _input(name, value)) for name, value in tensors.items()],
    )


@in_own_mode
def verify(op: str, inputs: Any, result: Any, /, path: str | None = None, **options: Any) -> Report:
    """Judges every element of a result that the caller computed, from the caller's own inputs.

    Args:
        op: An operator that `opdiff list` shows, such as "gemm".
        inputs: Its tensors in order, or a dictionary of them. They may be on any device.
        result: A tensor, or a tuple of several.
        path: The precision path; by default, the plain one for the inputs' dtype.
        **options: The options that the tensors do not show, the tensors that options add, such as
            `bias=`, and `axes`.

    Raises:
        UsageError: If the inputs are none of that operator's.
    """
    results = result if isinstance(result, tuple | list) else [result]
    return Report(_core.verify(*_call(op, inputs, path, options), [to_buffer(r) for r in results]))


@in_own_mode
def reference(op: str, inputs: Any, /, path: str | None = None, **options: Any) -> Any:
    """What `verify` holds a result to, as a NumPy array, or a tuple of several.

    Values are float64; indices and packed codes keep their own type. The arguments are `verify`'s.
    """
    results = tuple(map(NumPy().tensor, _core.reference(*_call(op, inputs, path, options))))
    return results if len(results) > 1 else results[0]
