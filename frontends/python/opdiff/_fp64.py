"""Runs torch code in fp64, whatever it casts to and whatever its weights are stored in."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

# A cast to 8 bits is part of what an operator means, and stays.
_NARROW = (torch.float32, torch.bfloat16, torch.float16)


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value in _NARROW else value
    return value.double() if isinstance(value, torch.Tensor) and value.dtype in _NARROW else value


class _Widening(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A view must stay a view of its base; whatever reads it widens it.
        if func.is_view:
            return func(*args, **(kwargs or {}))
        return func(*tree_map(_widen, args), **tree_map(_widen, kwargs or {}))


class _Matching(TorchFunctionMode):
    """Some functions, such as convolutions, compare dtypes before any operator runs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = args, kwargs or {}
        if any(getattr(leaf, "dtype", None) is torch.float64 for leaf in tree_leaves(operands)):
            operands = tree_map(_widen, operands)
        return func(*operands[0], **operands[1])


@contextlib.contextmanager
def in_fp64() -> Iterator[None]:
    """Every operator inside computes in fp64."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Matching(), _Widening():  # type: ignore[no-untyped-call]
            yield
    finally:
        torch.set_default_dtype(usual)
