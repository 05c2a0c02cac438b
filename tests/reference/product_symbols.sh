#!/usr/bin/env bash
# Fails if an object built for a newer processor defines a function that the linker could hand to
# other code as well.
set -euo pipefail
symbols=$(nm --demangle --defined-only --extern-only "$@" | grep -E ' [TW] ')
grep -q product_avx512 <<<"$symbols"
! grep -vE 'eigen_avx|product_avx|__clang_call_terminate' <<<"$symbols"
