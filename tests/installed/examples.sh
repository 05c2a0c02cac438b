#!/usr/bin/env bash
# Runs every example outside the checkout, against the opdiff installed in PREFIX.
# usage: examples.sh PREFIX PYTHON    where PYTHON can import that opdiff, torch, triton and h5py
set -euo pipefail
prefix=$(realpath "$1")
export OPDIFF_PYTHON=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/../../examples" "$work"
cd "$work/examples"
opdiff=$prefix/bin/opdiff

echo "== GoogleTest"
cmake -G Ninja -B build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_BUILD_TYPE=Release --log-level=WARNING >/dev/null
cmake --build build
build/host_test --gtest_brief=1 | tail -n 3
ctest --test-dir build --no-tests=error -R 'm1_n1_k4_|coverage' | tail -n 8
if command -v nvcc >/dev/null; then build/cuda_test --gtest_list_tests | grep -c Rope/; fi

echo "== plugins"
"$opdiff" run --target ./build/libmine.so
if command -v rustc >/dev/null; then
  rustc -O --edition 2021 --crate-type cdylib plugin/rope.rs
  "$opdiff" run --target ./librope.so
else
  echo "SKIPPED: the plugin in Rust, since there is no rustc"
fi

echo "== Python"
TRITON_INTERPRET=1 "$OPDIFF_PYTHON" -m pytest -q python
"$opdiff" run --target python/rope.py:rope

echo "== files"
"$opdiff" export cases --op gemm --path fp16 --suite files/model.toml
"$OPDIFF_PYTHON" files/run_cases.py cases
"$opdiff" check cases
