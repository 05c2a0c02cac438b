"""The hooks of `opdiff.record`."""

import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ._core import UsageError
from ._record_calls import ACTIVATIONS, Call, Sums, call_of, rope_call
from ._record_functions import Watcher
from ._trace_file import TraceFile, checked_path


@dataclass
class _Frame:
    """A module that is running."""

    name: str
    arguments: dict[str, Any]
    call: Call | None = None
    children: dict[str, Tensor] = field(default_factory=dict)  # their results, in order

    def inner(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value] if value.layout == torch.strided and not value.is_nested else []
    items = value.values() if isinstance(value, Mapping) else value
    is_list = isinstance(value, Mapping | tuple | list)
    return [item for item in items if isinstance(item, Tensor)] if is_list else []


class Recording:
    """What `opdiff.record` gives. It records from then until `close`, or the end of a `with`."""

    def __init__(
        self, model: nn.Module, path: str | os.PathLike[str] | None, columns: int | None
    ) -> None:
        if not isinstance(model, nn.Module):
            raise UsageError(f"record takes a torch.nn.Module, not a {type(model).__name__}")
        if columns is not None and columns < 2:
            raise UsageError(f"columns is 2 or more, or None for all, not {columns}")
        self._path = None if path is None else checked_path(path)
        self._columns = columns
        self._file = TraceFile(self._path and self._path.parent)
        self._frames: list[_Frame] = []
        self._sums = Sums()
        self._watcher = Watcher(self._on_attention, self._on_rotary)
        self._tokens = 0
        self._undo = contextlib.ExitStack()
        for name, module in model.named_modules():
            before = functools.partial(self._before, name)
            for hook in (
                module.register_forward_pre_hook(before, with_kwargs=True),
                module.register_forward_hook(self._after, always_call=True),
            ):
                self._undo.callback(hook.remove)
        self._watcher.install(model, self._undo)

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self._path = None  # half a run must not replace a whole one
        self.close()

    def add(self, name: str, tensor: Tensor) -> None:
        """Records a tensor of your own, at this point of the current step."""
        if not self._file.steps:
            self._file.begin_step()
        self._add(name, tensor)

    def close(self) -> None:
        """Takes the hooks off, and saves the trace if `record` was given a path."""
        self._undo.close()
        path, self._path = self._path, None
        if path is not None:
            self.save(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Ends the recording, and writes it."""
        self._undo.close()
        if not self._file.steps:
            raise UsageError("nothing was recorded: call the model while it is being recorded")
        self._file.save(checked_path(path))

    def _without_padding(self, tensor: Tensor) -> Tensor | None:
        """Engines may leave anything at padded positions, so those are stored as zeros. None for a
        matrix in which they cannot be found, such as the rows that an expert was given."""
        real = self._watcher.real
        if real is None or tensor.ndim < 2:
            return tensor
        real = real.to(tensor.device)
        if tensor.ndim == 2 and tensor.shape != real[:, -self._tokens :].shape:
            rows = real[:, -self._tokens :].reshape(-1, 1)
            return tensor.masked_fill(~rows, 0) if len(rows) == len(tensor) else None
        for axis in (1, 2) if tensor.ndim == 4 else (1,):
            length = tensor.shape[axis]
            if len(tensor) == len(real) and length in (self._tokens, real.shape[1]):
                shape = [len(real)] + [length if i == axis else 1 for i in range(1, tensor.ndim)]
                tensor = tensor.masked_fill(~real[:, -length:].reshape(shape), 0)
                if length > 1:
                    break
        return tensor

    def _add(self, name: str, tensor: Tensor, **notes: Any) -> str:
        stored = self._without_padding(tensor)
        if stored is not None:
            terms = None if "call" in notes else self._sums.terms_of(tensor)
            name = self._file.add(name, stored, **notes, **({"terms": terms} if terms else {}))
            self._sums.remember(name, tensor)
        return name

    def _add_call(self, name: str, call: Call, result: Tensor) -> None:
        def constant(role: str, tensor: Tensor) -> str:
            return self._file.add(f"{name}:{role}", tensor, constant=True)

        stated = {
            "op": call.op,
            "inputs": {role: self._add(f"{name}:{role}", t) for role, t in call.inputs.items()},
            "constants": {role: constant(role, t) for role, t in call.constants.items()},
            "options": call.options,
            "columns": call.columns,
            "slack": None if call.slack is None else constant("slack", call.slack),
        }
        self._add(name, result, call={key: value for key, value in stated.items() if value})

    def _begin_step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._file.begin_step()
        self._watcher.real, self._sums = None, Sums()
        given = _tensors_in([kwargs.get("input_ids"), *args, *kwargs.values()])
        if not given:
            return
        self._file.add("input" if given[0].is_floating_point() else "tokens", given[0])
        if isinstance(second := kwargs.get("decoder_input_ids"), Tensor):
            self._file.add("tokens", second)
        mask = kwargs.get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 2 and given[0].ndim >= 2 and not mask.all():
            self._watcher.real, self._tokens = mask.bool(), given[0].shape[1]

    def _before(
        self, name: str, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        if not self._frames:
            self._begin_step(args, kwargs)
        given = _tensors_in([*args, *kwargs.values()])
        frame = _Frame(name, kwargs)
        self._frames.append(frame)
        if len(given) == 1:
            frame.call = call_of(module, given[0], self._columns)
        if name.endswith("down_proj") and given and len(self._frames) > 1:
            outer = self._frames[-2]
            gate, up = outer.children.get("gate_proj"), outer.children.get("up_proj")
            if gate is not None and up is not None:
                call = Call("glu", {"gate": gate, "up": up}, options={"activation": ACTIVATIONS})
                self._add_call(outer.inner("glu"), call, given[0])

    def _after(self, module: nn.Module, _: Any, output: Any) -> None:
        if not self._frames:
            return
        frame = self._frames.pop()
        results = _tensors_in(output)
        # Rotary tables are recorded where they are used.
        if not results or ("rotary" in type(module).__name__.lower() and results[0].ndim < 4):
            return
        if self._frames:
            self._frames[-1].children[frame.name.rpartition(".")[2]] = results[0]
        name = frame.name or "output"
        if not frame.name and isinstance(getattr(output, "logits", None), Tensor):
            name, results = "logits", [output.logits]
        if frame.call is not None and len(results) == 1:
            self._add_call(name, frame.call, results[0])
            return
        # Only some attention functions give their weights. Choices go before what they select.
        kept = [(i, each) for i, each in enumerate(results) if i == 0 or each.ndim < 4]
        for i, result in sorted(kept, key=lambda pair: pair[1].is_floating_point()):
            self._add(f"{name}:{i}" if i else name, result)

    def _unrotated(self, letter: str) -> Tensor | None:
        """The last result of a child such as q_proj or q_norm."""
        children = self._frames[-1].children
        names = [name for name in children if name in (f"{letter}_proj", f"{letter}_norm")]
        return children[names[-1]] if names else None

    def _tables(self) -> list[Tensor]:
        """The cosines and sines of a module whose projections show what it rotates. Such a rotation
        is read from its two ends, whatever code lies between them."""
        tables = _tensors_in(self._frames[-1].arguments.get("position_embeddings"))
        is_shown = self._unrotated("q") is not None and self._unrotated("k") is not None
        return tables if is_shown and len(tables) == 2 else []

    def _add_rotation(self, letter: str, x: Tensor, tables: list[Tensor], y: Tensor) -> None:
        frame = self._frames[-1]
        stated = (each.arguments.get("position_ids") for each in reversed(self._frames))
        positions = next((each for each in stated if isinstance(each, Tensor)), None)
        call = rope_call(x, tables[0], tables[1], positions) if x.shape == y.shape else None
        if call is None:
            self._add(frame.inner(f"rope_{letter}"), y)
        else:
            self._add_call(frame.inner(f"rope_{letter}"), call, y)

    def _on_attention(self, call: Call, result: Tensor) -> None:
        if not self._frames:
            return
        frame = self._frames[-1]
        for letter in "qk" if (tables := self._tables()) else "":
            x, y = self._unrotated(letter), call.inputs[letter][:, -result.shape[1] :]
            if x is None or x.numel() != y.numel():
                continue
            # Of two axes of one size, the tokens are the outer one in memory.
            if x.ndim == 4 and (x.shape[1] != y.shape[1] or x.stride(1) < x.stride(2)):
                x = x.transpose(1, 2) if x.shape[2] == y.shape[1] else x
            self._add_rotation(letter, x.reshape(y.shape), tables, y)
        self._add_call(frame.inner("attention"), call, result)

    def _on_rotary(self, arguments: dict[str, Any], result: Any) -> None:
        if not self._frames or self._tables():
            return
        tables = _tensors_in([arguments.get("cos"), arguments.get("sin")])
        results = _tensors_in(result)
        letters = "qk" if len(results) > 1 else "x"
        for letter, x, y in zip(letters, _tensors_in(arguments), results, strict=False):
            if len(tables) < 2 or x.ndim != 4 or y.ndim != 4:
                self._add(self._frames[-1].inner(f"rope_{letter}"), y)
                continue
            lengths = tables[0].shape[:-1]
            tokens = lengths[1] if len(lengths) == 2 else max(lengths, default=1)
            heads_first = arguments.get("unsqueeze_dim", 1 if x.stride(1) < x.stride(2) else 2) == 1
            if x.shape[2] == tokens and (x.shape[1] != tokens or heads_first):
                x, y = x.transpose(1, 2), y.transpose(1, 2)
            self._add_rotation(letter, x, tables, y)
