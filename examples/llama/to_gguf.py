#!/usr/bin/env python3
"""Converts a Hugging Face Llama model with a byte-level BPE tokenizer to GGUF.

Needs gguf, torch and transformers. Use llama-quantize on the result for other formats.
"""

import argparse
import json
import sys

import gguf
import torch
import transformers

FILE_TYPES = {"f32": gguf.LlamaFileType.ALL_F32, "f16": gguf.LlamaFileType.MOSTLY_F16}
# llama.cpp knows a way of splitting text by a name. These are keyed by the tokenizer's steps.
SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    ("Split", "ByteLevel"): "llama-bpe",
}


def add_shape(writer, config):
    rope = getattr(config, "rope_parameters", None) or {
        "rope_theta": config.rope_theta,
        **(config.rope_scaling or {}),
    }
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        sys.exit(f"scaled RoPE is not supported: {rope}")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def add_tokenizer(writer, tokenizer, size):
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    splitter = stored["pre_tokenizer"] or {"type": "none"}
    steps = tuple(step["type"] for step in splitter.get("pretokenizers", [splitter]))
    if stored["model"]["type"] != "BPE" or steps not in SPLITTERS:
        sys.exit(f"only byte-level BPE is supported, not {stored['model']['type']} after {steps}")

    tokens = [f"[unused {index}]" for index in range(size)]
    types = [gguf.TokenType.UNUSED] * size
    for token, index in stored["model"]["vocab"].items():
        tokens[index], types[index] = token, gguf.TokenType.NORMAL
    for added in stored["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], types[added["id"]] = added["content"], kind

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(SPLITTERS[steps])
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    merges = stored["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(tokenizer("a").input_ids[0] == tokenizer.bos_token_id)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    if tokenizer.eos_token_id is not None:
        writer.add_eos_token_id(tokenizer.eos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def interleaved(weight, dim):
    """Hugging Face rotates the two halves of a head; llama.cpp rotates neighbours."""
    return weight.unflatten(0, (-1, 2, dim // 2)).transpose(1, 2).flatten(0, 2)


def add_weights(writer, model, dtype):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    # A tied output layer is not listed, and llama.cpp then uses the embedding as well.
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if ".q_proj." in name or ".k_proj." in name:
            weight = interleaved(weight, model.config.head_dim)
        if dtype == "f16" and weight.ndim == 2:
            weight = weight.half()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weight.numpy())


def convert(source, file, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    if model.config.model_type != "llama":
        sys.exit(f"{source} is a {model.config.model_type} model, not a Llama")
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_file_type(FILE_TYPES[dtype])
    add_shape(writer, model.config)
    # AutoTokenizer may rebuild the steps from its class; this takes tokenizer.json as it is.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    add_tokenizer(writer, tokenizer, model.config.vocab_size)
    add_weights(writer, model, dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("out", help="the GGUF file to write")
    parser.add_argument("--dtype", choices=FILE_TYPES, default="f32")
    arguments = parser.parse_args()
    convert(arguments.model, arguments.out, arguments.dtype)
