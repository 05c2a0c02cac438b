#!/usr/bin/env bash
# Unpacks the bundle elsewhere and runs it as on a bare host: in a root that has glibc, a shell's
# tools and nothing else. Needs to be root, for chroot.
set -euo pipefail
archive=$(realpath "$1")
[ "$(stat -c %s "$archive")" -lt 40000000 ]

host=$(mktemp -d)
trap 'rm -rf "$host"' EXIT
mkdir -p "$host"/{proc,dev,tmp,"some where"}
tar -C "$host/some where" -xf "$archive"
bundle="/some where/opdiff-bundle"

echo "== ldd finds everything in the bundle, in glibc, or among NVIDIA's libraries"
find "$host$bundle" -type f \( -name '*.so*' -o -name 'opdiff*' \) -not -path '*/licences/*' -exec ldd {} + |
  grep -F '=>' | grep -vF "=> $host$bundle/" | awk '{ print $1 }' | sort -u >"$host/tmp/outside"
cat "$host/tmp/outside"
if grep -vE '^lib(c|m|dl|rt|pthread|cuda|cublasLt|cudnn|nvrtc|z)\.so' "$host/tmp/outside"; then exit 1; fi

for tool in bash env timeout mkdir ls dirname tee tail grep; do
  install -D "$(type -P "$tool")" "$host/usr/bin/$tool"
  ldd "$(type -P "$tool")" | grep -oE '/[^ ]+' | xargs cp -L --parents -t "$host"
done
ldconfig -p | grep -oE '/[^ ]+/lib(m|dl|rt|pthread)\.so\.[0-9]$' | xargs cp -L --parents -t "$host"
on_host() {
  # shellcheck disable=SC2016
  unshare --mount bash -c 'mount --rbind /proc "$0/proc" && exec chroot "$0" env -i PATH=/usr/bin "$@"' "$host" "$@"
}

echo "== the main job"
on_host "$bundle/opdiff" run | tee "$host/tmp/main"
for target in cpu onednn ggml; do grep -q "^PASS  $target " "$host/tmp/main"; done

echo "== its speed"
"$(dirname "$0")/../../bench/packaged.sh" "$(dirname "$archive")/opdiff" "$host$bundle/opdiff"

echo "== with no GPU, the script runs what it can and does not claim a pass"
status=0
on_host "$bundle/run-all" /tmp/results || status=$?
[ "$status" = 2 ]
grep -qE '^host +passed' "$host/tmp/results/summary.txt"
grep -qE '^gpu +could not run: .*no NVIDIA driver' "$host/tmp/results/summary.txt"
on_host "$bundle/opdiff_measure_tensor_cores" cuda:on-host >/dev/null
on_host "$bundle/opdiff_gpu_tests" --gtest_brief=1 --gtest_filter='*Rope*'
