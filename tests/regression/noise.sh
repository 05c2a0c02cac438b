#!/usr/bin/env bash
# usage: noise.sh OPDIFF [COUNT]
# With a busy process on every core, compares a kernel COUNT times (100) with itself, and as often
# with a build that does 10% more work. At most 1% of the first may be called slower, and at least
# 95% of the second must be. CASE and LOAD replace the case and the number of busy processes.
set -euo pipefail
opdiff=$1
count=${2:-100}
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
busy=()
trap 'kill "${busy[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

for extra in 0 10; do
  cc -O3 -shared -fPIC -I"$here/../../targets/plugin/include" -DEXTRA=$extra "$here/kernel.c" \
    -o "$work/extra-$extra.so"
done

# Bursts of arithmetic and of copying, each of a random length, with pauses between.
for _ in $(seq "${LOAD:-$(nproc)}"); do
  python3 -c '
import random, time
memory = bytearray(1 << 25)
while True:
    work = random.choice([lambda: sum(range(9999)), memory.copy, memory.copy, lambda: time.sleep(0.005)])
    end = time.monotonic() + random.expovariate(20)
    while time.monotonic() < end:
        work()' &
  busy+=($!)
done

compare() {
  for _ in $(seq "$count"); do
    "$opdiff" bench --target "$work/extra-$1.so" --against "$work/extra-0.so" \
      --case "${CASE:-gemm path=fp32 m=100 n=128 k=128}" | tail -n 1 || true
  done >"$work/verdicts-$1"
}
# At once, so that each is noise to the other too.
compare 0 &
other=$!
compare 10
wait "$other"

for extra in 0 10; do
  echo "With $extra% more work:"
  sort "$work/verdicts-$extra" | uniq -c
done
slower() { grep -c '1 slower' "$work/verdicts-$1" || true; }
[ $((100 * $(slower 0))) -le "$count" ] && [ $((100 * $(slower 10))) -ge $((95 * count)) ]
