#!/usr/bin/env bash
# PyTorch against llama.cpp on the same weights: as they should agree, then with a wrong RoPE base.
# usage: run.sh OPDIFF_PREFIX LLAMA_PREFIX PYTHON    It writes about 700 MB into the current folder.
# examples/llama/install.sh makes LLAMA_PREFIX. PYTHON needs opdiff, torch, transformers and gguf.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
opdiff=$1 llama=$(realpath "$2") python=$3
model=HuggingFaceTB/SmolLM2-135M-Instruct

"${CXX:-c++}" -std=c++17 -O2 "$here/record_llama.cpp" -o record_llama -I"$opdiff/include" \
  -I"$llama/include" -L"$llama/lib" -Wl,-rpath,"$llama/lib" -lllama -lggml -lggml-base
"$python" "$here/../llama/to_gguf.py" "$model" model.gguf --dtype f16
"$python" "$here/record_torch.py" "$model" tokens.txt torch.safetensors

./record_llama model.gguf tokens.txt llama.safetensors
"$opdiff/bin/opdiff" trace torch.safetensors llama.safetensors --map "$here/llama.toml" --html trace.html

# The model's base is 100000.
./record_llama model.gguf tokens.txt wrong.safetensors 10000
status=0
"$opdiff/bin/opdiff" trace torch.safetensors wrong.safetensors --map "$here/llama.toml" | tee wrong.txt || status=$?
[ "$status" = 1 ] && grep -q 'first divergence is model.layers.0.self_attn.rope_q' wrong.txt
