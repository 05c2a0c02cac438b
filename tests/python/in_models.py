"""Faults to plant in one layer of a transformers Llama or GPT-2, and a way to record them."""

import contextlib
import copy
import re
from pathlib import Path
from unittest import mock

import torch
from transformers.models.llama import modeling_llama

import opdiff

PROMPTS = (Path(__file__).parent / "trace_prompts.txt").read_text().splitlines()


def layers_of(model):
    return model.model.layers if hasattr(model, "model") else model.transformer.h


def layer_in(name):
    found = re.search(r"\d+", name or "")
    return found and int(found[0])


def record(model, path, prompts, **arguments):
    with torch.no_grad(), opdiff.record(model, path):
        for tokens in prompts:
            model(tokens, **arguments)
    return path


def _part(layer, *names):
    for name in names:
        with contextlib.suppress(AttributeError):
            return layer.get_submodule(name)
    raise LookupError(names)


def _attention(layer):
    return _part(layer, "self_attn", "attn")


def _arguments(layer, change):
    """Changes what the attention module is called with."""
    return _attention(layer).register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | change(kwargs)), with_kwargs=True
    )


def _rotary(layer, function):
    """Swaps the rotary function while this layer runs."""
    attention = _attention(layer)
    forward = attention.forward

    def swapped(*args, **kwargs):
        with mock.patch.object(modeling_llama, "apply_rotary_pos_emb", function):
            return forward(*args, **kwargs)

    return mock.patch.object(attention, "forward", swapped)


def _weight(module, change):
    return mock.patch.dict(module._parameters, weight=torch.nn.Parameter(change(module.weight)))


def _mask(layer, sees):
    def change(kwargs):
        length = kwargs["attention_mask"].shape[-1]
        behind = torch.arange(length)[:, None] - torch.arange(length)
        mask = torch.zeros_like(kwargs["attention_mask"])
        return {"attention_mask": mask.masked_fill(~sees(behind), torch.finfo(mask.dtype).min)}

    return _arguments(layer, change)


def pairing(model, layer):
    def interleaved(q, k, cos, sin):
        cos, sin = (table[:, None, :, : table.shape[-1] // 2] for table in (cos, sin))
        pairs = ((x[..., ::2], x[..., 1::2]) for x in (q, k))
        return [
            torch.stack([u * cos - v * sin, u * sin + v * cos], -1).flatten(-2) for u, v in pairs
        ]

    return _rotary(layer, interleaved)


def partners_interleaved(model, layer):
    def rotary(q, k, cos, sin):
        partners = (torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) for x in (q, k))
        return [x * cos[:, None] + y * sin[:, None] for x, y in zip((q, k), partners, strict=True)]

    return _rotary(layer, rotary)


def keys_one_position_late(model, layer):
    right = modeling_llama.apply_rotary_pos_emb

    def rotary(q, k, cos, sin):
        late = model.model.rotary_emb(k, 1 + torch.arange(k.shape[2])[None])
        return right(q, k, cos, sin)[0], right(q, k, *late)[1]

    return _rotary(layer, rotary)


def position_off_by_one(model, layer):
    def change(kwargs):
        like, positions = kwargs["hidden_states"], kwargs["position_ids"]
        return {"position_embeddings": model.model.rotary_emb(like, positions + 1)}

    return _arguments(layer, change)


def turned_backwards(model, layer):
    right = modeling_llama.apply_rotary_pos_emb
    return _rotary(layer, lambda q, k, cos, sin: right(q, k, cos, -sin))


def scale_twice(model, layer):
    return mock.patch.object(_attention(layer), "scaling", _attention(layer).scaling ** 2)


def sees_the_next_token(model, layer):
    return _mask(layer, lambda behind: behind >= -1)


def narrow_window(model, layer):
    return _mask(layer, lambda behind: (behind >= 0) & (behind < 4))


def epsilon(model, layer):
    norm = _part(layer, "post_attention_layernorm", "ln_2")
    return mock.patch.object(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", 1e-3)


def transposed_weight(model, layer):
    return _weight(_part(layer, "self_attn.o_proj", "attn.c_proj"), lambda weight: weight.T.clone())


def norm_weight_plus_one(model, layer):
    return _weight(_part(layer, "input_layernorm", "ln_1"), lambda weight: weight + 1)


def other_activation(model, layer):
    activation = _part(layer, "mlp.act_fn", "mlp.act")
    other = torch.nn.functional.gelu if hasattr(model, "model") else torch.nn.functional.silu
    return mock.patch.object(activation, "forward", other)


def residual_scaled(model, layer):
    return layer.register_forward_hook(lambda _, __, out: out * 1.03)


def last_columns_dropped(model, layer):
    product = _part(layer, "mlp.up_proj", "mlp.c_fc")
    return product.register_forward_hook(
        lambda _, __, out: out.index_fill(-1, torch.arange(out.shape[-1] - 8, out.shape[-1]), 0)
    )


# With the kind that opdiff should give; None where any will do.
FAULTS = {
    scale_twice: "scale",
    sees_the_next_token: "mask",
    narrow_window: "mask",
    epsilon: "formula",
    transposed_weight: "layout",
    norm_weight_plus_one: None,
    other_activation: "formula",
    residual_scaled: "scale",
    last_columns_dropped: None,
}
ROTARY_FAULTS = {
    pairing: "pairing",
    position_off_by_one: "offset",
    turned_backwards: "direction",
    partners_interleaved: "pairing",
    keys_one_position_late: "offset",
}


def faults_of(model):
    return (ROTARY_FAULTS if hasattr(model, "model") else {}) | FAULTS


def variant(model, dtype, attention="eager"):
    model = copy.deepcopy(model).to(dtype)
    model.set_attn_implementation(attention)
    return model
