"""Records a Hugging Face model on some prompts, and saves their tokens for another engine.

usage: record_torch.py MODEL TOKENS TRACE
"""

import sys
from pathlib import Path

import torch
import transformers

import opdiff

PROMPTS = [
    "The capital of France is",
    "def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)",
    "In 1969, two astronauts walked on the Moon while a third stayed in orbit.",
]

name, token_file, trace_file = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
prompts = transformers.AutoTokenizer.from_pretrained(name)(PROMPTS).input_ids
Path(token_file).write_text("".join(" ".join(map(str, tokens)) + "\n" for tokens in prompts))

with torch.no_grad(), opdiff.record(model, trace_file):
    for tokens in prompts:
        model(torch.tensor([tokens]))
