"""Captures a run of a PyTorch model for `opdiff trace`."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._recording import Recording


def record(
    model: Any, path: str | os.PathLike[str] | None = None, *, columns: int | None = 32
) -> "Recording":
    """Records every call of the model as one step of a trace:

        with opdiff.record(model, "reference.safetensors"):
            model(tokens)

    Args:
        model: A `torch.nn.Module`, on any device. Its results do not change.
        path: Written when the `with` ends. Without it, call `save(path)` on the recording.
        columns: How many columns of each linear layer's weight are kept, for judging the product;
            None keeps them all.
    """
    from ._recording import Recording

    return Recording(model, path, columns)
