"""A function against the user's own reference."""

import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import _core
from ._calling import Answer, Function, answer_of, name_of
from ._core import Buffer, UsageError
from ._float_mode import in_own_mode, on_threads, threads_are_sound
from ._report import Report
from ._tensors import Stage, Torch, is_number, is_tensor, is_torch, own_name, stage_on, to_buffer


def _leaves(result: Any) -> Iterator[Buffer | str]:
    """Other objects among several results, such as a model's cache, are passed over."""
    if isinstance(result, Mapping | tuple | list):
        for each in result.values() if isinstance(result, Mapping) else result:
            if is_tensor(each) or isinstance(each, Mapping | tuple | list | float):
                yield from _leaves(each)
    elif is_tensor(result) and any(kind in str(result.dtype) for kind in ("bool", "int")):
        yield to_buffer(result.long() if is_torch(result) else result.astype("int64"))
    elif result is not None:
        yield to_buffer(result)


def _is_module(function: Function) -> bool:
    return "torch" in sys.modules and isinstance(function, sys.modules["torch"].nn.Module)


def _formats_of(function: Any) -> list[str | None]:
    parameters = function.parameters() if _is_module(function) else []
    return [own_name(p.dtype) for p in parameters if p.is_floating_point()]


def _in_format(function: Any, storage: str) -> Any:
    """A Module with no parameter in that format is copied into it."""
    formats = _formats_of(function)
    if not formats or storage in formats or storage.startswith("e"):
        return function
    return copy.deepcopy(function).to(Torch(None).dtype(storage))


def _map_tensors(change: Callable[[str, Any], Any], value: Any, name: str) -> Any:
    """The same nesting, with `change(name, tensor)` for each tensor in it."""
    if type(value) is dict:
        return {k: _map_tensors(change, v, f"{name}.{k}".lstrip(".")) for k, v in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_map_tensors(change, v, f"{name}[{i}]") for i, v in enumerate(value))
    return change(name, value) if is_tensor(value) and not is_number(value) else value


class _Inputs:
    """The caller's arguments. Those that are no tensors of numbers are passed on as they are."""

    def __init__(self, inputs: Any) -> None:
        if isinstance(inputs, Mapping):
            self._nested: Any = dict(inputs)
        else:
            self._nested = list(inputs) if isinstance(inputs, tuple | list) else [inputs]
        self._name = "" if isinstance(inputs, Mapping) else "input"
        self.tensors: dict[str, Any] = {}
        _map_tensors(self.tensors.setdefault, self._nested, self._name)
        buffers = {name: to_buffer(tensor) for name, tensor in self.tensors.items()}
        self.buffers = [(n, b) for n, b in buffers.items() if isinstance(b, Buffer)]
        if not self.buffers:
            raise UsageError("compare needs a tensor of numbers among the inputs")

    def call(self, function: Function, buffers: list[tuple[str, Buffer]], mode: Any) -> Answer:
        """Each tensor goes to the device that the caller's was on."""
        tensors = dict(self.tensors)
        stages: list[Stage] = []
        for name, buffer in buffers:
            stages.append(stage_on(tensors[name].device if is_torch(tensors[name]) else None))
            tensors[name] = stages[-1].tensor(buffer)
        values = _map_tensors(tensors.get, self._nested, self._name)
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext(), mode():
            result = function(*values) if self._name else function(**values)
        for stage in stages:
            stage.finish()
        return list(_leaves(result))


@in_own_mode
def compare(
    candidate: Function, reference: Function, inputs: Any, /, path: str | None = None
) -> Report:
    """Judges a function against the caller's reference, for an operator that opdiff lacks.

    The tolerance is measured from the reference at working precision against itself in fp64. torch
    code is run in fp64 whatever casts it has; NumPy code must follow the dtype of its inputs.

    Args:
        candidate: A callable or a Module. It is called twice, first on other values.
        reference: The same. It is called several times, and what it raises is raised.
        inputs: A tensor, a tuple of arguments, or a dictionary of keyword arguments.
        path: The precision path; by default, the plain one for the first input's dtype. If no input
            has its format, they are all rounded to it, and so is a copy of a Module.
    """
    for function in (candidate, reference):
        if not callable(function):
            raise UsageError(f"compare takes two callables, not a {type(function).__name__}")
    if is_tensor(path):
        raise UsageError("several inputs go in one tuple, as in compare(f, g, (a, b))")
    given = _Inputs(inputs)
    formats = [b.dtype for _, b in given.buffers if not b.dtype.startswith("int")] + _formats_of(
        reference
    )
    if not path and not formats:
        raise UsageError("no input is a floating-point tensor, so state the path")
    path = own_name(path) or path or _core.plain_path_of(formats[0] or "")
    storage = _core.storage_of(path)
    tried, trusted = _in_format(candidate, storage), _in_format(reference, storage)
    plain: Any = contextlib.nullcontext
    in_fp64 = threads = plain
    if any(map(is_torch, given.tensors.values())):
        from ._fp64 import in_fp64

        threads = functools.partial(on_threads, functools.cache(threads_are_sound))

    def call_candidate(buffers: list[tuple[str, Buffer]]) -> Answer:
        return answer_of(stage_on(None), lambda: given.call(tried, buffers, plain))

    def call_reference(function: Function, mode: Any, buffers: list[tuple[str, Buffer]]) -> Answer:
        with threads():
            return given.call(function, buffers, mode)

    judged = _core.compare(
        name_of(candidate),
        call_candidate,
        functools.partial(call_reference, trusted, plain),
        functools.partial(call_reference, _in_format(trusted, "fp64"), in_fp64),
        given.buffers,
        path,
    )
    return Report(judged)
