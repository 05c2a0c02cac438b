"""Calls a user's function with what its signature asks for."""

import functools
import inspect
import os
import traceback
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from ._clocks import clock_for
from ._core import Buffer, Call, Crashed, Declined, UsageError
from ._tensors import (
    Stage,
    Unsupported,
    is_tensor,
    stage_on,
    to_buffer,
    torch_device,
    usual_framework,
)

Function = Callable[..., Any]
Answer = list[Buffer | str] | float | Declined | Crashed | None

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def name_of(function: Function) -> str:
    """What reports call it."""
    return str(getattr(function, "__name__", type(function).__name__))


def answer_of(stage: Stage, action: Callable[[], Answer]) -> Answer:
    """What an action that calls a kernel gives, or what it raised."""
    try:
        return action()
    except Unsupported as reason:
        return Declined(_printable(str(reason) or "the kernel declined"))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if os.path.dirname(f.filename) != os.path.dirname(__file__)]
        place = f" ({os.path.basename(own[-1].filename)}:{own[-1].lineno})" if own else ""
        message = _printable(f"raises {type(error).__name__}: {error}").removesuffix(":")
        return Crashed(message + place, stage.is_spoilt())


def _printable(text: str) -> str:
    return " ".join(text.split())[:400].encode(errors="replace").decode()


def _parameters_of(function: Function) -> list[Parameter] | None:
    """None if they cannot be read."""
    is_module = hasattr(function, "forward") and hasattr(function, "state_dict")
    try:
        signature = inspect.signature(getattr(function, "forward") if is_module else function)  # noqa: B009
    except (TypeError, ValueError):
        return None
    parameters = list(signature.parameters.values())
    # torch's wrappers of compiled operators take anything, and pass it on to what does not.
    wraps_an_operator = any(
        str(getattr(owner, "__module__", "")).startswith(("torch._ops", "torch.autograd"))
        for owner in (function, type(function))
    )
    if wraps_an_operator and all(parameter.kind in _VARIADIC for parameter in parameters):
        return None
    return parameters


class Caller:
    """A function, as the C++ side calls it."""

    def __init__(self, function: Function, framework: str = "") -> None:
        """`framework` holds where the statement names none."""
        if not callable(function):
            raise UsageError(f"the kernel must be callable, not a {type(function).__name__}")
        self._function = function
        self._framework = framework or usual_framework()
        self._parameters = _parameters_of(function)
        # What a partial has bound is the user's choice already.
        self._bound = set(function.keywords) if isinstance(function, functools.partial) else set()
        self._device_for = functools.cache(torch_device)
        kinds = {parameter.kind for parameter in self._parameters or []}
        self._takes_any_option = Parameter.VAR_KEYWORD in kinds
        self._takes_any_tensor = Parameter.VAR_POSITIONAL in kinds

    @property
    def receives(self) -> list[str] | None:
        """The options that it can be told; None for all."""
        if self._takes_any_option:
            return None
        return [p.name for p in self._parameters or [] if p.name not in self._bound]

    @property
    def not_covered(self) -> list[str]:
        """The guards that cannot apply to it."""
        if any(parameter.name == "out" for parameter in self._parameters or []):
            return []
        return [
            "stray writes around a result that the function allocates (it has no parameter out)"
        ]

    def _stage_for(self, call: Call) -> Stage:
        framework = call.framework or ("torch" if call.device else self._framework)
        return stage_on(self._device_for(framework, call.device))

    def __call__(self, call: Call) -> Answer:
        stage = self._stage_for(call)
        # Even staging fails once an earlier case has spoilt the device.
        tensors: dict[str, Any] = {}
        if failure := answer_of(
            stage, lambda: tensors.update({n: stage.tensor(b) for n, b in call.inputs})
        ):
            return failure
        args, kwargs, has_out = self._bind(call, stage, tensors)

        def run() -> Answer:
            result = self._function(*args, **kwargs)
            stage.finish()
            results = list(result) if isinstance(result, tuple | list) else [result]
            if has_out and not any(map(is_tensor, results)):
                return None
            return [] if result is None else [to_buffer(each) for each in results]

        return answer_of(stage, run)

    def repeater(self) -> Callable[[list[Call], list[tuple[str, Buffer]]], Answer]:
        """Gives the seconds of some calls, all but the first, in the function alone. Their tensors
        lie in one memory, which goes to the device once. The inputs that are named are put back
        after each call."""
        stage: Stage | None = None

        def run(stage: Stage, calls: list[Call], originals: list[tuple[str, Buffer]]) -> float:
            sources = {name: stage.tensor(buffer) for name, buffer in originals}
            inputs = [{n: stage.tensor(b) for n, b in call.inputs} for call in calls]
            bound = [self._bind(c, stage, each) for c, each in zip(calls, inputs, strict=True)]
            clock = None
            for tensors, (args, kwargs, _) in zip(inputs, bound, strict=True):
                if clock is None:
                    clock = clock_for(stage, self._function(*args, **kwargs))
                else:
                    clock.time(self._function, args, kwargs)
                for name, source in sources.items():
                    stage.assign(tensors[name], source)
            assert clock is not None
            return clock.seconds()

        def repeat(calls: list[Call], originals: list[tuple[str, Buffer]]) -> Answer:
            nonlocal stage
            stage = stage or self._stage_for(calls[0])
            return answer_of(stage, functools.partial(run, stage, calls, originals))

        return repeat

    def _bind(
        self, call: Call, stage: Stage, tensors: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any], bool]:
        """The arguments by position and by keyword, and whether `out` is among them."""
        optional = call.optional_inputs
        args = [tensor for name, tensor in tensors.items() if name not in optional]
        extras = {name: tensor for name, tensor in tensors.items() if name in optional}
        # gemm's c is an input only with a beta, but a function that works in place always needs it.
        outputs = dict(call.outputs)
        extras |= {n: stage.tensor(outputs[n]) for n in call.in_place if n in optional}
        if self._parameters is None:
            return args, extras, False
        options = {
            name: stage.dtype(value) if value and name.endswith("dtype") else value
            for name, value in call.options.items()
        }
        offered = options | dict.fromkeys(optional) | extras

        by_position = [p for p in self._parameters if p.kind in _BY_POSITION]
        if len(by_position) < len(args) and not self._takes_any_tensor:
            raise self._misfit(f"must take {len(args)} tensors by position", tensors)
        taken = {p.name for p in by_position[: len(args)]} | self._bound
        rest = [p for p in self._parameters if p.name not in taken and p.kind not in _VARIADIC]
        named = {p.name for p in rest} | self._bound
        in_out = outputs if "out" in named else {}
        unplaced = [name for name in extras if name not in named and name not in in_out]
        kwargs: dict[str, Any] = {}
        for parameter in rest:
            name = parameter.name
            if name == "out":
                results = tuple(map(stage.tensor, outputs.values()))
                kwargs[name] = results if len(results) > 1 else results[0]
            elif name in offered:
                kwargs[name] = offered[name]
            elif parameter.default is not Parameter.empty:
                kwargs |= (
                    {name: parameter.default} if parameter.kind is Parameter.POSITIONAL_ONLY else {}
                )
            elif name in call.sizes:
                kwargs[name] = call.sizes[name]
            elif unplaced:
                kwargs[name] = extras[unplaced.pop(0)]
            else:
                choices = ", ".join([*offered, *call.sizes, "out"])
                raise self._misfit(f"needs {name}, which is none of {choices}", tensors)
        has_out = "out" in kwargs
        args += [kwargs.pop(p.name) for p in rest if p.kind is Parameter.POSITIONAL_ONLY]
        if self._takes_any_option:
            kwargs |= {n: offered[n] for n in [*options, *unplaced] if n not in named | taken}
        elif unplaced and self._takes_any_tensor and not kwargs:
            args += [extras[name] for name in unplaced]
        elif unplaced:
            raise self._misfit(f"has no parameter {unplaced[0]}", tensors)
        return args, kwargs, has_out

    def _misfit(self, problem: str, tensors: dict[str, Any]) -> UsageError:
        return UsageError(
            f"{name_of(self._function)} {problem}; the inputs are {', '.join(tensors)}"
        )
