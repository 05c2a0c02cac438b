#!/usr/bin/env bash
# Installs conda-forge's CPU build of llama.cpp, with all that its programs need, into PREFIX/bin.
set -euo pipefail
prefix=$(realpath -m "${1:?usage: install.sh PREFIX}")

if "$prefix/bin/llama-server" --version >/dev/null 2>&1; then exit 0; fi
# "create" would remove what is there.
if [ -n "$(ls -A "$prefix" 2>/dev/null)" ]; then
  echo "$prefix is not empty, and has no llama-server that runs" >&2
  exit 2
fi
conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "micromamba, mamba or conda is needed" >&2
  exit 2
}
"$conda" create -y -q --override-channels -c conda-forge -p "$prefix" 'llama.cpp=9222=cpu*'
"$prefix/bin/llama-server" --version
