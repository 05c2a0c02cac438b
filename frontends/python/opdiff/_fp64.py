"""Runs torch code in fp64, whatever it casts to and whatever its weights are stored in."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

# A cast to 8 bits is part of what an operator means, and stays.
_NARROW = (torch.float32, torch.bfloat16, torch.float16)
# Nearly all operands are these, and torch's walk of a tree is slow to find that out.
_LEAVES = (torch.Tensor, torch.dtype, int, float, str, type(None))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _NARROW else value
    return value.double() if isinstance(value, torch.Tensor) and value.dtype in _NARROW else value


def _widen_all(args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
    def widen(value: Any) -> Any:
        return _widen(value) if isinstance(value, _LEAVES) else tree_map(_widen, value)

    return list(map(widen, args)), {name: widen(value) for name, value in kwargs.items()}


def _has_fp64(value: Any) -> bool:
    leaves = [value] if isinstance(value, _LEAVES) else tree_leaves(value)
    return any(getattr(leaf, "dtype", None) is torch.float64 for leaf in leaves)


@functools.cache
def _widening(may_compile: bool) -> Any:
    """To be shielded from torch.compile, a mode imports it, which takes over a second."""

    class Widening(TorchDispatchMode):  # type: ignore[no-untyped-call]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return may_compile

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            # A view must stay a view of its base; whatever reads it widens it.
            if not func.is_view:
                args, kwargs = _widen_all(args, kwargs or {})
            return func(*args, **(kwargs or {}))

    return Widening


class _Matching(TorchFunctionMode):
    """Some functions, such as convolutions, compare dtypes before any operator runs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(_has_fp64, (*args, *kwargs.values()))):
            args, kwargs = _widen_all(args, kwargs)
        return func(*args, **kwargs)


@contextlib.contextmanager
def in_fp64() -> Iterator[None]:
    """Every operator inside computes in fp64."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Matching(), _widening("torch._dynamo" in sys.modules)():
            yield
    finally:
        torch.set_default_dtype(usual)
