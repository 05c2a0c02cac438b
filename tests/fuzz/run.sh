#!/usr/bin/env bash
# Fuzzes each target of parsers.cpp, from the seeds and earlier finds in BUILD/corpus. A log for
# each, and any input that breaks one, go into BUILD too.
# usage: run.sh BUILD SECONDS [TARGET...]
set -euo pipefail
build=$(realpath "$1")
seconds=$2
shift 2
cd "$build/corpus"
[ $# != 0 ] || set -- *

work=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$work"' EXIT
cd "$work"
TIMEFORMAT='%U s + %S s on the processor'
for target in "$@"; do
  log=$build/$target.log
  echo "-- $target"
  time OPDIFF_FUZZ_TARGET=$target "$build/opdiff_fuzz" "$build/corpus/$target" -max_len=16384 \
    -max_total_time="$seconds" -timeout=60 -malloc_limit_mb=512 -print_final_stats=1 \
    -artifact_prefix="$build/$target-" 2>"$log" || { tail -n 60 "$log" && exit 1; }
  grep -E 'DONE|^Done' "$log"
done
