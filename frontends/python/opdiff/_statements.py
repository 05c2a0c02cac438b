"""Keyword arguments as a statement. What they mean is decided in C++."""

import functools
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from ._core import Statement, UsageError
from ._tensors import own_name


def _text_of(value: object) -> str:
    if isinstance(value, str):
        return value
    return own_name(value) or str(value).lower()


def _values_of(value: object) -> list[str]:
    if not isinstance(value, Iterable) or isinstance(value, str) or getattr(value, "ndim", 1) == 0:
        return [_text_of(value)]
    # A set's order changes from run to run, and the cases must not.
    texts = [_text_of(each) for each in value]
    return sorted(texts) if isinstance(value, set | frozenset) else texts


def _holds(where: Callable[..., Any], sizes: dict[str, int], options: dict[str, Any]) -> bool:
    return bool(where(SimpleNamespace(**sizes, **options)))


# For these, None means that nothing is stated. For an option, it is the value none.
_UNSET = {"path", "multiple_of", "where", "max_shapes", "axes", "strided", "inplace", "alignment",
          "deterministic", "timeout", "framework", "device", "shapes", "invariant",
          "far"}  # fmt: skip


def statement_of(op: str, keywords: Mapping[str, Any]) -> Statement:
    """A list is several values, and a dictionary several names."""
    if not isinstance(op, str):
        raise UsageError(f"the first argument is an operator's name, such as 'gemm', not {op!r}")
    statement = Statement(op)
    for name, value in keywords.items():
        is_empty = name in ("inplace", "strided") and value in (False, [], ())
        if (value is None and name in _UNSET) or is_empty:
            continue
        if name == "where" and callable(value):
            statement.require(functools.partial(_holds, value))
        elif name == "shapes":
            for shape in value:
                if not isinstance(shape, Mapping):
                    raise UsageError("shapes takes dictionaries, as in [dict(m=1, n=64, k=64)]")
                statement.add_shapes([(key, _values_of(each)) for key, each in shape.items()])
        elif isinstance(value, Mapping):
            for key, each in value.items():
                statement.set(f"{name}.{key}", _values_of(each))
        else:
            statement.set(name, _values_of(value))
    return statement
