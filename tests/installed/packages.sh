#!/usr/bin/env bash
# Installs the last commit in each way that docs/installing.md gives, and runs the main job from each,
# outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$root" source
cp source/examples/python/rope.py .
unset CXXFLAGS
# The first two builds compile the same files.
mkdir tmp
export TMPDIR=$work/tmp CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$work

# The argument is a folder with the command and a python.
main_job() {
  "$1/opdiff" run | tee main.txt | tail -n 1
  for target in cpu onednn; do grep -q "^PASS  $target " main.txt; done
  "$1/opdiff" run --target rope.py:rope | tail -n 1
  "$1/python" -c 'import numpy, opdiff; assert opdiff.check("gemm", numpy.matmul, path="fp32", isolate=True)'
  rm -rf cases
  "$1/opdiff" export cases --case 'gemm path=fp32 m=3 n=4 k=5' >/dev/null
  head -c 48 /dev/zero >cases/outputs/gemm-fp32-0001.bin
  "$1/opdiff" check cases >check.txt || grep -q '^FAILED: 1 failed' check.txt
}

echo "== a wheel, in a clean virtual environment"
python3 -m venv from-wheel
from-wheel/bin/pip wheel -q --no-deps -C build-dir=build -w wheels ./source
from-wheel/bin/pip install -q wheels/opdiff-*.whl
du -h wheels/*
main_job from-wheel/bin
[ ! -x "$root/build/opdiff" ] || "$root/bench/packaged.sh" "$root/build/opdiff" from-wheel/bin/opdiff

echo "== pip install git+file://"
python3 -m venv from-git
from-git/bin/pip install -q -C build-dir=build -C cmake.define.OPDIFF_CUDA=OFF "git+file://$root"
main_job from-git/bin

echo "== conda-forge, with no library of the system's"
micromamba create -q -y -p ./conda -f source/environment.yml
micromamba run -p ./conda pip install -q -C cmake.define.OPDIFF_CUDA=OFF ./source
main_job conda/bin
find conda/lib/python*/site-packages/opdiff/ -name '*.so' -exec ldd {} + >libraries.txt
if grep -E '=> /(usr/)?lib' libraries.txt | grep -vE 'lib(c|m|dl|rt|pthread|resolv|util)\.so'; then exit 1; fi

echo "== add_subdirectory"
sed -i 's|find_package(opdiff REQUIRED)|find_package(GTest REQUIRED)\nadd_subdirectory(.. opdiff)|' source/examples/CMakeLists.txt
cmake -G Ninja -S source/examples -B parent --log-level=WARNING >/dev/null
cmake --build parent --target host_test >/dev/null
parent/host_test --gtest_brief=1 --gtest_filter='Linear.*' | tail -n 2
