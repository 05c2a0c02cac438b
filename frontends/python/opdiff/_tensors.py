"""opdiff's buffers as torch tensors or NumPy arrays, and back. On the host nothing is copied."""

import functools
import sys
from typing import Any

from ._core import Buffer, UsageError, wrap

# opdiff's names, and those that torch and ml_dtypes share.
_NAMES = {
    "fp64": "float64",
    "fp32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "e4m3fn": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e8m0": "float8_e8m0fnu",
    "int32": "int32",
    "int64": "int64",
    "uint8": "uint8",
}
_OWN_NAMES = {theirs: own for own, theirs in _NAMES.items()} | {"float4_e2m1fn_x2": "uint8"}


class Unsupported(Exception):  # noqa: N818 - it is no error
    """Raised by a kernel to skip a case. The message is reported as the reason."""


def own_name(dtype: object) -> str | None:
    """opdiff's name for a dtype of torch's or NumPy's, if it has one."""
    name = getattr(dtype, "__name__", None) or getattr(dtype, "name", None) or str(dtype)
    return _OWN_NAMES.get(name.removeprefix("torch."))


_name_of_dtype = functools.cache(own_name)


def is_torch(value: object) -> bool:
    """Whether it is a torch tensor. torch is not imported to find out."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: object) -> bool:
    """Whether it is an array of any framework's."""
    return hasattr(value, "shape") and hasattr(value, "__array__")


def is_number(value: object) -> bool:
    """Whether it is a scalar of NumPy's, which has a shape as an array does."""
    return "numpy" in sys.modules and isinstance(value, sys.modules["numpy"].generic)


def synchronize(device: Any) -> None:
    """Waits for a device of torch's."""
    if device.type != "cpu":
        sys.modules["torch"].get_device_module(device).synchronize(device)


def to_buffer(value: Any) -> Buffer | str:
    """The tensor, once its device has finished; or what the value is, if opdiff cannot read it."""
    if not is_tensor(value):
        return "None" if value is None else f"a {type(value).__name__}"
    name = _name_of_dtype(value.dtype)
    if name is None:
        return f"a tensor of dtype {value.dtype}"
    if is_torch(value):
        torch = sys.modules["torch"]
        if not value.is_cpu:
            synchronize(value.device)
        tensor = value.detach().cpu().resolve_neg()
        bits = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))
        # A subclass may have its own way to export itself; for the rest, that is slow.
        return wrap(torch.to_dlpack(bits) if type(bits) is torch.Tensor else bits, name)
    import numpy as np

    array = np.asarray(value)
    array = np.require(
        array, array.dtype.newbyteorder("=") if array.dtype.byteorder == ">" else None, "A"
    )
    return wrap(array.view(f"i{array.itemsize}"), name)


class NumPy:
    """Gives one call its arrays."""

    device = None

    def dtype(self, name: str) -> Any:
        """The framework's dtype for one of opdiff's names."""
        import numpy as np

        if not _NAMES[name].startswith(("bfloat", "float8")):
            return np.dtype(_NAMES[name])
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, _NAMES[name]))

    def tensor(self, buffer: Buffer) -> Any:
        """A view of the buffer."""
        import numpy as np

        dtype = self.dtype(buffer.dtype)
        strides = [stride * dtype.itemsize for stride in buffer.strides]
        return np.ndarray(
            buffer.shape, dtype, buffer.memory(), buffer.offset * dtype.itemsize, strides
        )

    def assign(self, tensor: Any, source: Any) -> None:
        """Copies the elements."""
        tensor[...] = source

    def finish(self) -> None:
        """Makes the buffers hold what was written to the tensors."""

    def is_spoilt(self) -> bool:
        """Whether an error has left the device unusable."""
        return False


class Torch:
    """The same for torch. On a device, the tensors are views of copies of the buffers' whole
    memory, guard bands included, and all of it is copied back."""

    def __init__(self, device: Any) -> None:
        import torch

        self._torch: Any = torch
        self.device = device
        self._is_host = device == torch.device("cpu")
        self._memory: dict[int, tuple[Any, Any, list[tuple[int, int]]]] = {}

    def dtype(self, name: str) -> Any:
        return getattr(self._torch, _NAMES[name])

    def tensor(self, buffer: Buffer) -> Any:
        if buffer.address not in self._memory:
            host = self._torch.from_dlpack(buffer.memory().__dlpack__())
            there = host if self._is_host else self._copy(host, buffer.extents)
            self._memory[buffer.address] = host, there, buffer.extents
        memory = self._memory[buffer.address][1].view(self.dtype(buffer.dtype))
        return memory.as_strided(buffer.shape, buffer.strides, buffer.offset)

    def _copy(self, host: Any, extents: list[tuple[int, int]]) -> Any:
        if len(extents) == 1 or self.device.type == "cpu":
            return host.to(self.device)
        try:
            there = self._torch.empty_like(host, device=self.device)
        except RuntimeError as error:
            raise Unsupported("the device has no room for offsets past 2^31") from error
        for start, end in extents:
            there[start:end].copy_(host[start:end])
        return there

    def assign(self, tensor: Any, source: Any) -> None:
        tensor.detach().copy_(source)

    def finish(self) -> None:
        if self._is_host:
            return
        synchronize(self.device)
        for host, there, extents in self._memory.values():
            for start, end in extents if there is not host else []:
                host[start:end].copy_(there[start:end])

    def is_spoilt(self) -> bool:
        # A function may have gone to the GPU by itself.
        cuda = self._torch.cuda
        try:
            synchronize(self.device)
            if cuda.is_initialized():
                cuda.synchronize()
        except Exception:
            return True
        return False


Stage = NumPy | Torch


def usual_framework() -> str:
    """torch once it has been imported, and NumPy otherwise."""
    return "torch" if "torch" in sys.modules else "numpy"


def torch_device(framework: str, name: str) -> Any:
    """The device, once it is known to work; None for NumPy."""
    if framework == "numpy":
        if name not in ("", "cpu"):
            raise UsageError(f"device={name} needs torch, not NumPy")
        return None
    try:
        import torch

        device = torch.device(name or "cpu")
        torch.zeros(1).to(device).cpu()
    except Exception as error:
        raise UsageError(f"torch cannot use the device '{name or 'cpu'}': {error}") from error
    return device


def stage_on(device: Any) -> Stage:
    """For one call, on what `torch_device` gave."""
    return NumPy() if device is None else Torch(device)
