#!/usr/bin/env bash
# The gate against a real llama-server: llama_server.sh OPDIFF PYTHON LLAMA_PREFIX [MODEL]
# PYTHON needs gguf, torch and transformers. llama.cpp is installed into LLAMA_PREFIX if need be.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
opdiff=$(realpath "$1")
python=$(realpath -s "$(command -v "$2")")
prefix=$(realpath -m "$3")
model=${4:-HuggingFaceTB/SmolLM2-135M-Instruct}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$root/examples/llama/install.sh" "$prefix"
export PATH=$prefix/bin:$PATH
"$python" "$root/examples/llama/to_gguf.py" "$model" "$work/f16.gguf" --dtype f16
cd "$work"
llama-quantize f16.gguf model.gguf Q8_0 >/dev/null 2>&1
"$opdiff" gate init >/dev/null --url unused
cp "$root/examples/gate/llama-server.toml" gate.toml

# expect STATUS TEXT... -- OPTIONS
expect() {
  local wanted=$1 status=0 texts=()
  while shift && [ "$1" != -- ]; do texts+=("$1"); done
  shift
  "$opdiff" gate check gate.toml --strict "$@" >out.txt || status=$?
  for text in "${texts[@]}"; do
    if [ "$status" != "$wanted" ] || ! grep -qF -- "$text" out.txt; then
      cat out.txt
      echo "expected status $wanted and '$text'; the status is $status" >&2
      exit 1
    fi
  done
  tail -n 1 out.txt
}

"$opdiff" gate record gate.toml --reason "First baseline"
for _ in $(seq 10); do expect 0 "11 cases unchanged" --; done

echo "== the quick tier alone"
expect 0 "cases unchanged" -- --tier quick

echo "== another quantisation"
mv model.gguf q8.gguf
llama-quantize f16.gguf model.gguf Q4_0 >/dev/null 2>&1
expect 1 "in the quantisation" "x Q4_0" -- --tier quick

echo "== a tokenizer in which two rare tokens have changed places, so that no output differs"
"$python" - <<'PYTHON'
import shutil

import gguf

shutil.copy("q8.gguf", "model.gguf")
tokens = gguf.GGUFReader("model.gguf", "r+").get_field("tokenizer.ggml.tokens")
last, *others = (tokens.parts[i] for i in reversed(tokens.data))
other = next(token for token in others if len(token) == len(last))
last[:], other[:] = other.copy(), last.copy()
PYTHON
expect 1 "in the tokenizer" "model.tokenizer.ggml.tokens" -- --tier quick

echo "== another parameter"
mv q8.gguf model.gguf
sed -i 's/max_tokens = 16/max_tokens = 8/' gate.toml
expect 1 "a parameter changed" "parameters.max_tokens: 16 -> 8" -- --tier quick
