#!/usr/bin/env bash
# Times a packaged opdiff command beside the local build, in turns.
# usage: bench/packaged.sh LOCAL PACKAGED
set -euo pipefail

echo "local, ms  packaged, ms  case"
for case in 'gemm path=bf16 m=64 n=64 k=64' 'gemm path=bf16 m=1024 n=1024 k=1024' \
  'layernorm path=bf16 rows=2048 n=4096' 'attention path=bf16 batch=1 heads=4 q_len=1024 kv_len=1024 dim=128'; do
  best=(999999 999999)
  for _ in {1..5}; do
    for side in 0 1; do
      start=${EPOCHREALTIME//[!0-9]/}
      "${@:side+1:1}" run --target cpu --case "$case" >/dev/null
      time=$(((${EPOCHREALTIME//[!0-9]/} - start) / 1000))
      best[side]=$((time < best[side] ? time : best[side]))
    done
  done
  printf '%9d %13d  %s\n' "${best[@]}" "$case"
done
