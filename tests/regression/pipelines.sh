#!/usr/bin/env bash
# usage: pipelines.sh OPDIFF ACTIONLINT
# Lints the workflow of examples/ci, and runs the shell steps of both pipelines in a repository of
# their own: a harmless commit must be packaged, and a changed or a slower kernel must be stopped.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
PATH=$(dirname "$(realpath "$1")"):$PATH
export OPDIFF_INCLUDE=$root/targets/plugin/include
"$2" "$root/examples/ci/.github/workflows/release.yml"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$root/examples/ci" "$work/project"
cd "$work/project"
commit() { git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -am "$1"; }
git init -q
make -s build
opdiff gate record gate.toml --reason "the first release" >/dev/null
git add . ':!out'
commit "Release"
git tag v1

jenkins() { sed -n "s/.* sh '\([^']*\)'.*/\1/p" Jenkinsfile; }
github() { sed -n 's/^ *run: //p' .github/workflows/release.yml; }

# Runs a pipeline on the release with one edit, and requires it to end as expected.
expect() {
  local pipeline=$1 edit=$2 expected=$3 ending=packaged step
  git reset -q --hard v1
  git clean -qfd
  sed -i "$edit" gemm.c
  commit "Edit"
  while read -r step; do
    sh -ec "$step" >"$work/log" 2>&1 </dev/null && continue
    ending="$step: $(grep -oE '^(FAILED|COULD NOT JUDGE)' "$work/log" || true)"
    break
  done < <("$pipeline")
  echo "$pipeline: $ending"
  [ "$ending" = "$expected" ] || { cat "$work/log" && false; }
  [ "$ending" != packaged ] || tar -tf out/kernels.tar.gz libkernels.so reports/{gate,benchmark}.xml >/dev/null
}

for pipeline in jenkins github; do
  expect "$pipeline" 's/under test/that is tested/' packaged
  expect "$pipeline" 's/int64_t p = 0; p < k; ++p/int64_t p = k - 1; p >= 0; --p/' "make gate: FAILED"
  expect "$pipeline" 's/^  sgemm(/  for (volatile int i = 0; i < 2; ++i) sgemm(/' "make benchmark: FAILED"
done
