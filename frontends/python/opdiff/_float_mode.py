"""Keeps the caller's rounding mode and flush-to-zero out of opdiff's own arithmetic."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from . import _core

_P = ParamSpec("_P")
_R = TypeVar("_R")

# torch gives a thread no fewer elements.
_GRAIN = 32768


def in_own_mode(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The function runs in the default mode. A kernel that it calls still gets the caller's."""

    @functools.wraps(function)
    def wrapped(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return _core.in_own_mode(functools.partial(function, *args, **kwargs))

    return wrapped


def threads_are_sound() -> bool:
    """Whether all of torch's threads have the default mode. Each keeps the one that it was started
    in, or that a kernel left it in."""
    torch = sys.modules["torch"]
    ones = torch.ones(torch.get_num_threads() * _GRAIN, dtype=torch.int32, device="cpu")
    # The least subnormal times 1.25 and 1.75: a flush or any directed rounding changes one of them.
    least = ones.view(torch.float32)
    return all((least * x).view(torch.int32).eq(round(x)).all() for x in (1.25, 1.75))


@contextlib.contextmanager
def on_threads(are_sound: Callable[[], bool]) -> Iterator[None]:
    """Keeps torch on this thread, unless its others can be trusted."""
    if are_sound():
        yield
        return
    torch = sys.modules["torch"]
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)
