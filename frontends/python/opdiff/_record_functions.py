"""Watches the calls that are no modules: attention, and rotary embeddings."""

import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ._record_calls import Call, attention_call

_ROTARY = re.compile(r"apply_\w*(rotary|rope)|(rope|rotary)(_emb\w*)?$")


class Watcher(TorchFunctionMode):
    """Tells of the outermost call only, since one of these functions may be built on another."""

    def __init__(
        self,
        on_attention: Callable[[Call, Tensor], None],
        on_rotary: Callable[[dict[str, Any], Any], None],
    ) -> None:
        super().__init__()
        self._on_attention = on_attention
        self._on_rotary = on_rotary
        self._is_inside = False
        self.real: Tensor | None = None  # [batch, tokens so far]: false for padding

    def _watched(self, function: Any, tell: Callable[..., None]) -> Any:
        @functools.wraps(function, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._is_inside:
                return function(*args, **kwargs)
            self._is_inside = True
            try:
                result = function(*args, **kwargs)
                tell(result, *args, **kwargs)
            finally:
                self._is_inside = False
            return result

        return watched

    def _tell_sdpa(
        self,
        result: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        **stated: Any,
    ) -> None:
        if query.ndim != 4:
            return
        if is_causal and query.shape[2] != key.shape[2]:
            attn_mask = torch.ones(query.shape[2], key.shape[2], dtype=torch.bool).tril()
        call = attention_call(
            query, key, value, attn_mask, stated | {"is_causal": is_causal}, self.real
        )
        self._on_attention(call, result.transpose(1, 2))

    def _tell_interface(
        self,
        result: Any,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Any = None,
        *more: Any,
        **stated: Any,
    ) -> None:
        """The signature of transformers' attention functions. The eager one knows no mask but the
        one that it is given."""
        if more or query.ndim != 4 or result[0].ndim != 4:
            return
        is_causal = stated.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        kind = getattr(getattr(module, "config", None), "_attn_implementation", None)
        stated["is_causal"] = is_causal and kind != "eager"
        call = attention_call(query, key, value, attention_mask, stated, self.real)
        self._on_attention(call, result[0])

    def _rotary(self, function: Any) -> Any:
        def tell(result: Any, *args: Any, **kwargs: Any) -> None:
            call = inspect.signature(function).bind(*args, **kwargs)
            call.apply_defaults()
            # DeepSeek's takes neighbours as pairs, and leaves them in the two halves.
            if function.__name__ == "apply_rotary_pos_emb_interleave":
                result = [y.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2) for y in result]
            self._on_rotary(call.arguments, result)

        return self._watched(function, tell)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.scaled_dot_product_attention:
            func = self._watched(func, self._tell_sdpa)
        return func(*args, **(kwargs or {}))

    def install(self, model: nn.Module, undo: contextlib.ExitStack) -> None:
        """Wraps the functions in the files that define the model's classes."""

        def replace(owner: Any, name: str, new: Any) -> None:
            old = vars(owner)[name]
            setattr(owner, name, new)
            undo.callback(lambda: setattr(owner, name, old) if vars(owner)[name] is new else None)

        for file in {sys.modules.get(type(module).__module__) for module in model.modules()}:
            for name, value in list(vars(file).items() if file else ()):
                if not inspect.isfunction(value):
                    continue
                if name == "eager_attention_forward":
                    replace(file, name, self._watched(value, self._tell_interface))
                elif _ROTARY.match(name):
                    replace(file, name, self._rotary(value))
        registry = getattr(
            sys.modules.get("transformers.modeling_utils"), "AttentionInterface", None
        )
        if registry is not None and "get_interface" in vars(registry):
            find = registry.get_interface
            replace(
                registry,
                "get_interface",
                lambda *args, **kwargs: self._watched(find(*args, **kwargs), self._tell_interface),
            )
        undo.enter_context(self)
