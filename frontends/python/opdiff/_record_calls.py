"""States what PyTorch code does as calls of opdiff's operators.

An option with several values is left to `opdiff trace`, which takes the one that fits the
reference. So a module that only looks like an operator is never held to it.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

ACTIVATIONS = ["silu", "gelu", "gelu_tanh"]
_SUMMED = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


@dataclass
class Call:
    """Tensors that follow the tokens are [batch, tokens, ...]."""

    op: str
    inputs: dict[str, Tensor]
    constants: dict[str, Tensor] = field(
        default_factory=dict
    )  # no earlier layer has a part in them
    options: dict[str, Any] = field(default_factory=dict)
    columns: list[int] | None = None  # of the result, if the constants give only those
    slack: Tensor | None = None  # how many times over the constants' rounding may be amplified


class Sums:
    """Finds residual additions, which no module shows, from a few elements of recent tensors."""

    def __init__(self) -> None:
        self._recent: dict[torch.Size, dict[tuple[float, ...], str]] = {}

    @staticmethod
    def _glimpse(tensor: Tensor) -> tuple[float, ...]:
        if tensor.ndim not in (2, 3) or tensor.numel() == 0 or tensor.dtype not in _SUMMED:
            return ()
        return tuple(tensor[(-1,) * (tensor.ndim - 1)][:16].tolist())

    def remember(self, name: str, tensor: Tensor) -> None:
        if any(glimpse := self._glimpse(tensor)):
            recent = self._recent.setdefault(tensor.shape, {})
            recent[glimpse] = name
            if len(recent) > 16:
                del recent[next(iter(recent))]

    def terms_of(self, tensor: Tensor) -> list[str] | None:
        recent, glimpse = self._recent.get(tensor.shape, {}), self._glimpse(tensor)
        if not recent or not glimpse or glimpse in recent:
            return None
        values = torch.tensor(list(recent), dtype=tensor.dtype)
        fits = (values[:, None] + values == torch.tensor(glimpse, dtype=tensor.dtype)).all(-1)
        found = fits.triu(1).nonzero().tolist()
        return [list(recent.values())[i] for i in found[-1]] if found else None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, most_columns: int | None) -> Call:
    """`weight` is [k, n]."""
    n = weight.shape[1]
    columns = None
    if most_columns is not None and n > most_columns:
        columns = [i * (n - 1) // (most_columns - 1) for i in range(most_columns)]
    given = {"b": weight} | ({} if bias is None else {"bias": bias})
    constants = {name: t if columns is None else t[..., columns] for name, t in given.items()}
    return Call("gemm", {"a": x}, constants, columns=columns)


def _norm(module: Any, x: Tensor, kind: str) -> Call | None:
    stated = (getattr(module, name, None) for name in ("eps", "variance_epsilon", "epsilon"))
    eps = next((value for value in stated if isinstance(value, float | int)), None)
    if eps is None and isinstance(module, nn.RMSNorm):
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    weight = x.new_ones(x.shape[-1]) if weight is None else weight
    if eps is None or weight.shape != x.shape[-1:]:
        return None
    options = {"eps": eps, "weight_offset": [0, 1]}
    # T5's norm is called a layer norm, and subtracts no mean.
    if "rms" in kind or kind.startswith(("t5", "mt5", "umt5")):
        return Call("rmsnorm", {"x": x}, {"weight": weight}, options)
    bias = bias if isinstance(bias, Tensor) else torch.zeros_like(weight)
    return Call("layernorm", {"x": x}, {"weight": weight, "bias": bias}, options)


def call_of(module: Any, x: Tensor, most_columns: int | None) -> Call | None:
    """The operator that the module is, if any."""
    kind = " ".join(each.__name__.lower() for each in type(module).__mro__)
    weight = getattr(module, "weight", None)
    if not x.is_floating_point() or x.ndim == 0 or x.numel() == 0:
        return None
    if weight is not None and not (
        type(weight) in (Tensor, nn.Parameter) and weight.is_floating_point() and not weight.is_meta
    ):
        return None
    if weight is not None and weight.ndim == 2:
        if isinstance(module, nn.Linear):
            return _linear(x, weight.T, module.bias, most_columns)
        if "conv1d" in kind:  # transformers' own, which is a product
            return _linear(x, weight, module.bias, most_columns)
    if "rmsnorm" in kind or "layernorm" in kind:
        return _norm(module, x, kind)
    if "gelu" in kind or "silu" in kind:
        gate = x.clone() if getattr(module, "inplace", False) else x
        return Call("glu", {"gate": gate}, {"up": x.new_ones(())}, {"activation": ACTIVATIONS})
    return None


def _pair_table(table: Tensor) -> Tensor:
    """One column for each pair, from a table that may have one for each channel."""
    half = table.shape[-1] // 2
    if torch.equal(table[..., :half], table[..., half:]):
        return table[..., :half]
    return table[..., ::2] if torch.equal(table[..., ::2], table[..., 1::2]) else table


def rope_call(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None) -> Call | None:
    """`x` is [batch, tokens, heads, dim], and the tables have a row for each token."""
    batch, tokens = x.shape[:2]
    sin = _pair_table(sin)
    cos = cos if cos.shape[-1] == sin.shape[-1] else _pair_table(cos)
    rows = cos.numel() // cos.shape[-1]
    if rows not in (tokens, batch * tokens) or cos.shape != sin.shape:
        return None
    if positions is None or positions.numel() not in (tokens, batch * tokens):
        positions = torch.arange(tokens)
    tables = {
        name: table.reshape(-1, tokens, table.shape[-1]).expand(batch, -1, -1).flatten(0, 1)
        for name, table in (("cos", cos), ("sin", sin))
    }
    return Call(
        "rope",
        {"x": x},
        tables,
        {"pairing": ["half", "interleaved"], "rotary_dim": 2 * cos.shape[-1]},
        # Casting a model to 16 bits rounds its frequencies, and an angle multiplies that.
        slack=1.0 + positions.abs().reshape(-1, tokens).expand(batch, -1).float().flatten(),
    )


def _mask_options(seen: Tensor) -> dict[str, Any] | None:
    """`seen` is [..., queries, keys]. One set of visible keys has one spelling."""
    queries, keys = seen.shape[-2:]
    if seen.all():
        return {"causal": "bottom_right" if queries == 1 else "none"}
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    if (seen == (behind >= 0)).all():
        return {"causal": "bottom_right"}
    window = int(seen.sum(-1).max())
    if window > 0 and (seen == ((behind >= 0) & (behind < window))).all():
        return {"causal": "bottom_right", "window": window}
    return None


def _padded_mask_options(seen: Tensor, real: Tensor) -> dict[str, Any] | None:
    """Those of the sequence with the most tokens, less its padding."""
    longest = int(real.sum(1).argmax())
    kept = real[longest].cpu()
    seen = seen[longest if len(seen) > 1 else 0]
    seen = seen[..., kept[-seen.shape[-2] :], :][..., kept]
    return _mask_options(seen) if seen.numel() else None


def attention_call(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, stated: dict[str, Any], real: Tensor | None
) -> Call:
    """The tensors are [batch, heads, tokens, dim], and `real` is false for padding. If the mask is
    none that the operator has, the options say so, and the call can only be held to another's."""
    is_causal = stated["is_causal"]
    filled = k.ne(0).any(-1).flatten(0, 1).any(0).nonzero()
    keys = max(int(filled[-1]) + 1 if len(filled) else 0, min(q.shape[2], k.shape[2]))
    k, v = k[:, :, :keys], v[:, :, :keys]  # a static cache has empty slots
    queries = q.shape[2]
    options: dict[str, Any] | None = None
    if mask is None:
        options = {"causal": "bottom_right" if is_causal or queries == 1 else "none"}
        window = stated.get("sliding_window")
        options |= {"window": window} if is_causal and window and window < keys else {}
    elif isinstance(mask, Tensor) and mask.ndim >= 2:
        mask = mask[..., :keys].cpu()
        seen = mask if mask.dtype == torch.bool else mask == 0
        if mask.dtype == torch.bool or (seen | (mask <= -9984)).all():
            seen = seen.expand(*seen.shape[:-2], queries, keys)
            if real is not None and seen.ndim == 4 and real.shape == (len(q), keys):
                options = _padded_mask_options(seen, real)
            else:
                options = _mask_options(seen)
    if options is None or stated.get("position_bias") is not None:
        options = {"unknown": "a mask or a bias that the operator lacks"}
    scale = stated.get("scaling", stated.get("scale"))
    options["scale"] = q.shape[-1] ** -0.5 if scale is None else float(scale)
    if stated.get("softcap"):
        options["softcap"] = stated["softcap"]
    sinks = stated.get("s_aux")
    inputs = {"q": q.transpose(1, 2), "k": k.transpose(1, 2), "v": v.transpose(1, 2)}
    return Call("attention", inputs, {} if sinks is None else {"sinks": sinks}, options)
