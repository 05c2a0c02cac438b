#!/usr/bin/env bash
# Runs the pytest files that drive the command line against a sanitized build. Reports go to files,
# so one from a worker, or from a command that was meant to fail, counts too.
# usage: commands.sh BUILD PYTHON [PYTEST ARGS]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(realpath "$1")
python=$2
shift 2
[ $# != 0 ] || set -- "$root"/tests/python/test_{bench*,calibration,files,gate*,identity_command,jit,limits,quality,saved_files,shards,signoff,trace,trace_files}.py

reports=$build/reports
rm -rf "$reports"
mkdir "$reports"
# Some tests crash a kernel on purpose. TSan cannot see how OpenMP orders its threads.
shared=log_path=$reports/report:exitcode=99:handle_segv=0:handle_sigfpe=0:handle_sigbus=0
status=0
ASAN_OPTIONS=$shared:malloc_context_size=8 \
  UBSAN_OPTIONS=$shared:print_stacktrace=1 TSAN_OPTIONS=$shared \
  OPDIFF_TEST_SANITIZED=1 OPDIFF_COMMAND=$build/opdiff PYTHONPATH=${PYTHONPATH:-$root/build/python} \
  OMP_NUM_THREADS=1 "$python" -m pytest -q "$@" || status=$?
if [ -n "$(ls "$reports")" ]; then
  head -n 60 "$reports"/*
  exit 1
fi
exit "$status"
