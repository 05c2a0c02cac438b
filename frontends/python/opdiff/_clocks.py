"""Clocks that add up the time of a function's calls, wherever its work is done."""

import sys
from collections.abc import Callable
from typing import Any

from ._core import WallClock
from ._tensors import Stage, is_tensor, is_torch, synchronize


class HostClock:
    """For work that is done when the function returns, or once `wait` has had its result."""

    def __init__(self, wait: Callable[[Any], object] | None) -> None:
        self._wait = wait
        self._clock = WallClock()

    def time(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> None:
        self._clock.start()
        result = function(*args, **kwargs)
        if self._wait:
            self._wait(result)
        self._clock.stop()

    def seconds(self) -> float:
        return self._clock.take()


class EventClock:
    """For CUDA's current stream. Nothing waits until the end, so launches can run ahead."""

    def __init__(self, device: Any) -> None:
        self._cuda = sys.modules["torch"].cuda
        self._stream = self._cuda.current_stream(device)
        self._pairs: list[tuple[Any, Any]] = []

    def time(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> None:
        start, stop = (self._cuda.Event(enable_timing=True) for _ in range(2))
        start.record(self._stream)
        function(*args, **kwargs)
        stop.record(self._stream)
        self._pairs.append((start, stop))

    def seconds(self) -> float:
        self._stream.synchronize()
        return 1e-3 * float(sum(start.elapsed_time(stop) for start, stop in self._pairs))


def _tensors_in(result: Any) -> list[Any]:
    return list(filter(is_tensor, result if isinstance(result, tuple | list) else [result]))


def _evaluate(result: Any) -> None:
    for tensor in _tensors_in(result):
        tensor.__array__()


def clock_for(stage: Stage, result: Any) -> HostClock | EventClock:
    """The clock that suits a function which has just given that result."""
    tensors = _tensors_in(result)
    # A function may go to a device by itself.
    for device in [stage.device, *(each.device for each in tensors if is_torch(each))]:
        if device is not None and device.type == "cuda":
            return EventClock(device)
        if device is not None and device.type != "cpu":
            synchronize(device)
            return HostClock(lambda _, device=device: synchronize(device))  # type: ignore[misc]
    # Other frameworks' arrays, such as JAX's, may be computed only when they are read.
    if all(is_torch(each) or type(each).__module__ == "numpy" for each in tensors):
        return HostClock(None)
    _evaluate(result)
    return HostClock(_evaluate)
