#!/usr/bin/env bash
# Fails unless the module holds machine code for each architecture given.
set -euo pipefail
module=$1
shift
for architecture in "$@"; do
  grep -qa -- "-arch sm_${architecture%-real}" "$module" || {
    echo "$module has no code for sm_${architecture%-real}"
    exit 1
  }
done
