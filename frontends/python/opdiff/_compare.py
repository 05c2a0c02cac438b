"""A function against the user's own reference."""

import contextlib
import copy
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._calling import Answer, Function, answer_of, name_of
from ._core import Buffer, UsageError
from ._report import Report
from ._tensors import Stage, Torch, is_tensor, is_torch, own_name, stage_on, to_buffer


def _leaves(result: Any) -> Iterator[Buffer | str]:
    if isinstance(result, Mapping | tuple | list):
        for each in result.values() if isinstance(result, Mapping) else result:
            yield from _leaves(each)
    elif is_tensor(result) and any(kind in str(result.dtype) for kind in ("bool", "int")):
        yield to_buffer(result.long() if is_torch(result) else result.astype("int64"))
    elif result is not None:
        yield to_buffer(result)


def _at_precision(function: Function, storage: str) -> Function:
    """A Module with no parameter in the path's format is copied into it."""
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not isinstance(function, torch.nn.Module)
        or storage not in ("fp32", "bf16", "fp16")
    ):
        return function
    module: Any = function
    dtype = Torch(None).dtype(storage)
    dtypes = {p.dtype for p in module.parameters() if p.is_floating_point()}
    return copy.deepcopy(module).to(dtype) if dtypes and dtype not in dtypes else function


class _Inputs:
    """The caller's arguments. Those that are no tensors of numbers are passed on as they are."""

    def __init__(self, inputs: Any) -> None:
        self._by_name = isinstance(inputs, Mapping)
        if not self._by_name:
            values = inputs if isinstance(inputs, tuple | list) else [inputs]
            inputs = {f"input{i}": value for i, value in enumerate(values)}
        self._values = dict(inputs)
        buffers = {n: to_buffer(v) for n, v in inputs.items() if not hasattr(v, "is_integer")}
        self.buffers = [(n, b) for n, b in buffers.items() if isinstance(b, Buffer)]
        floats = [name for name, buffer in self.buffers if not buffer.dtype.startswith("int")]
        if not floats:
            raise UsageError("compare needs a floating-point tensor among the inputs")
        self.first = inputs[floats[0]]

    def call(self, function: Function, buffers: list[tuple[str, Buffer]], mode: Any) -> Answer:
        """Each tensor goes to the device that the caller's was on."""
        values = dict(self._values)
        stages: list[Stage] = []
        for name, buffer in buffers:
            stages.append(stage_on(values[name].device if is_torch(values[name]) else None))
            values[name] = stages[-1].tensor(buffer)
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext(), mode():
            result = function(**values) if self._by_name else function(*values.values())
        for stage in stages:
            stage.finish()
        return list(_leaves(result))


def compare(
    candidate: Function, reference: Function, inputs: Any, /, path: str | None = None
) -> Report:
    """Judges a function against the caller's reference, for an operator that opdiff lacks.

    The tolerance is measured from the reference at working precision against itself in fp64. torch
    code is run in fp64 whatever casts it has; NumPy code must follow the dtype of its inputs.

    Args:
        candidate: A callable or a Module. It is called twice, first on other values.
        reference: The same. It is called eight times, and what it raises is raised.
        inputs: A tensor, a tuple of arguments, or a dictionary of keyword arguments.
        path: The precision path; by default, the plain one for the first input's dtype. If no input
            has its format, they are all rounded to it, and so is a copy of a Module.
    """
    for function in (candidate, reference):
        if not callable(function):
            raise UsageError(f"compare takes two callables, not a {type(function).__name__}")
    given = _Inputs(inputs)
    path = path or _core.plain_path_of(own_name(given.first.dtype) or "")
    storage = _core.storage_of(path)
    tried, trusted = _at_precision(candidate, storage), _at_precision(reference, storage)
    plain: Any = contextlib.nullcontext
    in_fp64 = plain
    if is_torch(given.first):
        from ._fp64 import in_fp64

    def call_candidate(buffers: list[tuple[str, Buffer]]) -> Answer:
        return answer_of(stage_on(None), lambda: given.call(tried, buffers, plain))

    judged = _core.compare(
        name_of(candidate),
        call_candidate,
        functools.partial(given.call, trusted, mode=plain),
        functools.partial(given.call, trusted, mode=in_fp64),
        given.buffers,
        path,
    )
    return Report(judged)
