from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, final

__version__: str

class UsageError(ValueError):
    """Misuse or broken input. A kernel that fails is a Report, never an exception."""

@final
class Report:
    @property
    def text(self) -> str: ...
    @property
    def verdict(self) -> Literal["passed", "failed", "unjudged"]: ...
    @property
    def kinds(self) -> list[str]: ...
    @property
    def cause(self) -> str: ...
    @property
    def invariant(self) -> bool | None: ...
    @property
    def not_covered(self) -> list[str]: ...
    @property
    def counts(self) -> dict[str, int]: ...
    def to_json(self) -> str: ...
    def to_junit(self) -> str: ...
    def to_html(self) -> str: ...
    @property
    def advice(self) -> str: ...

@final
class Buffer:
    """A strided view. Strides and the offset are in elements."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...
    @property
    def offset(self) -> int: ...
    @property
    def address(self) -> int:
        """Of its memory, which an output may share with an input."""
    @property
    def extents(self) -> list[tuple[int, int]]:
        """The ranges of its memory that a copy must carry."""
    def memory(self) -> Any:
        """With the guard bands, as integers as wide as an element, for DLPack or as a buffer."""

def wrap(bits: Any, dtype: str) -> Buffer: ...

@final
class Call:
    @property
    def sizes(self) -> dict[str, int]: ...
    @property
    def options(self) -> dict[str, Any]: ...
    @property
    def inputs(self) -> list[tuple[str, Buffer]]: ...
    @property
    def outputs(self) -> list[tuple[str, Buffer]]: ...
    @property
    def optional_inputs(self) -> list[str]: ...
    @property
    def in_place(self) -> list[str]: ...
    @property
    def framework(self) -> str: ...
    @property
    def device(self) -> str: ...

@final
class WallClock:
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def take(self) -> float: ...

@final
class Declined:
    def __init__(self, reason: str, /) -> None: ...

@final
class Crashed:
    def __init__(self, message: str, spoilt: bool, /) -> None: ...

# A result that is no tensor is the name of its type. None means that the outputs hold the results,
# and a number is the seconds of timed calls.
_Answer: TypeAlias = list[Buffer | str] | float | Declined | Crashed | None
_TensorFunction: TypeAlias = Callable[[list[tuple[str, Buffer]]], _Answer]

@final
class Statement:
    def __init__(self, op: str, /) -> None: ...
    def set(self, name: str, values: Sequence[str], /) -> None: ...
    def add_shapes(self, lists: Sequence[tuple[str, Sequence[str]]], /) -> None: ...
    def require(self, condition: Callable[[dict[str, int], dict[str, Any]], bool], /) -> None: ...

@final
class Kernel:
    def __init__(
        self,
        statement: Statement,
        run: Callable[[Call], _Answer],
        receives: Sequence[str] | None,
        not_covered: Sequence[str],
        inspect: Callable[[], tuple[str, list[str], list[tuple[str, str]]]],
    ) -> None: ...
    def isolated(self, python: str, payload: bytes, /) -> Kernel: ...

def serve(load: Callable[[bytes], Kernel | str], /) -> None:
    """Answers opdiff until it has gone. `load` gives the kernel, or why there is none."""

@final
class Unit:
    @property
    def name(self) -> str: ...
    @property
    def may_skip(self) -> bool: ...
    def run(self) -> Report: ...

@final
class Plan:
    def __init__(
        self,
        name: str,
        kernel: Kernel,
        tier: str,
        seed: str,
        suite: str,
        tolerance: str,
        cases: Sequence[str],
        /,
    ) -> None: ...
    def units(self) -> list[Unit]: ...
    def run(self) -> Report: ...

def verify(
    statement: Statement,
    in_order: Sequence[Buffer],
    by_name: Sequence[tuple[str, Buffer]],
    results: Sequence[Buffer | str],
    /,
) -> Report: ...
def reference(
    statement: Statement, in_order: Sequence[Buffer], by_name: Sequence[tuple[str, Buffer]], /
) -> list[Buffer]: ...
def compare(
    name: str,
    candidate: _TensorFunction,
    reference: _TensorFunction,
    exact: _TensorFunction,
    inputs: Sequence[tuple[str, Buffer]],
    path: str,
    /,
) -> Report: ...

_R = TypeVar("_R")

def in_own_mode(action: Callable[[], _R], /) -> _R: ...
def storage_of(path: str, /) -> str: ...
def plain_path_of(dtype: str, /) -> str: ...
