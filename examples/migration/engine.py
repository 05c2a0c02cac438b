"""The engine of docs/migration.md: engine.py predict FILE | trace FILE | score.

With no PORT it is SmolLM2 in fp32. With PORT=fixed it is in bf16, on the RoPE of rotary.py.
PORT=draft also calls that kernel with the wrong pairing in one layer.
"""

import os
import sys
from pathlib import Path

import torch
import transformers
from rotary import rope
from transformers.models.llama import modeling_llama

import opdiff

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PORT = os.environ.get("PORT")


def port(model):
    layer = [0]
    for block in model.model.layers:
        block.self_attn.register_forward_pre_hook(lambda own, _: layer.append(own.layer_idx))

    def apply_rotary_pos_emb(q, k, cos, sin):
        pairing = "interleaved" if PORT == "draft" and layer[-1] == 7 else "half"
        positions = torch.arange(q.shape[2])
        return [
            rope(x[0].transpose(0, 1), positions, pairing).transpose(0, 1)[None] for x in (q, k)
        ]

    modeling_llama.apply_rotary_pos_emb = apply_rotary_pos_emb


transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModelForCausalLM.from_pretrained(
    NAME, dtype=torch.bfloat16 if PORT else torch.float32
)
if PORT:
    port(model)

action = sys.argv[1]
text = Path(sys.argv[2] if action == "predict" else "story.prompt").read_text()
tokens = tokenizer(text, return_tensors="pt").input_ids
if action == "predict":
    print(*tokenizer.convert_ids_to_tokens(model(tokens).logits[0].argmax(-1).tolist()), sep="\n")
elif action == "trace":
    with opdiff.record(model, sys.argv[2]):
        model(tokens)
else:
    print(f"perplexity\n{model(tokens, labels=tokens).loss.exp():.4f}")
