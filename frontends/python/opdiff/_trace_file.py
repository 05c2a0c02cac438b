"""Writes a trace: a safetensors file whose metadata lists the steps. docs/trace-files.md has it."""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from ._core import UsageError

_CODES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.int64: "I64",
}


def checked_path(path: str | os.PathLike[str]) -> Path:
    """The path, if a trace can go there."""
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir():
        raise UsageError(f"cannot write '{file}': it is a folder, or its folder does not exist")
    if file.suffix.lower() in (".h5", ".hdf5", ".npy", ".npz"):
        raise UsageError(f"a trace is a safetensors file; '{file}' names another format")
    return file


class TraceFile:
    """Tensors go to disk as they come, and equal ones are stored once."""

    def __init__(self, folder: Path | None) -> None:
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lasts as long as this
        self._header: dict[str, Any] = {}
        self._keys: dict[tuple[Any, ...], str] = {}
        self._counts: dict[str, int] = {}
        self.steps: list[list[dict[str, Any]]] = []

    def begin_step(self) -> None:
        self.steps.append([])
        self._counts = {}

    def add(self, name: str, tensor: torch.Tensor, **notes: Any) -> str:
        """Gives the name that it got, which is numbered if the step has it already."""
        count = self._counts[name] = self._counts.get(name, 0) + 1
        name += f"#{count}" if count > 1 else ""
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        if tensor.dtype not in _CODES:
            tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
        data = tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
        own = f"{len(self.steps) - 1}/{name}"
        identity = tensor.dtype, hashlib.sha256(data).digest()
        key = self._keys.setdefault(identity, own)
        if key == own:
            start = self._spool.seek(0, os.SEEK_END)
            self._header[key] = {
                "dtype": _CODES[tensor.dtype],
                "shape": list(tensor.shape),
                "data_offsets": [start, start + self._spool.write(data)],
            }
        else:
            notes |= {"key": key, "shape": list(tensor.shape)}
        self.steps[-1].append({"name": name, **notes})
        return name

    def save(self, file: Path) -> None:
        steps = json.dumps(self.steps, separators=(",", ":"))
        metadata = {"format": "opdiff-trace", "version": "1", "steps": steps}
        header = json.dumps({"__metadata__": metadata, **self._header}).encode()
        header += b" " * (-len(header) % 8)
        partial = file.with_name(f".{file.name}.{os.getpid()}")
        try:
            with partial.open("wb") as stream:
                stream.write(len(header).to_bytes(8, "little") + header)
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, stream, 1 << 22)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
