#!/usr/bin/env bash
# Loads the HTML report in headless Chromium. Arguments: the opdiff command, and a PNG file to write.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

browse() {
  chromium --headless --no-sandbox --disable-gpu --disable-background-networking --hide-scrollbars \
    --user-data-dir="$work/profile" "$@" "file://$work/page.html" 2>/dev/null
}

# The command's own name reaches the page, in the line that reproduces a failure.
(exec -a '<script>document.title="ran"</script>' "$1" run --target faulty:attention-top-left --path bf16 \
  --html "$work/page.html") >/dev/null || [ $? = 1 ]
browse --dump-dom >"$work/dom"
grep -q '<title>opdiff: failed</title>' "$work/dom"
grep -q '&lt;script&gt;document.title' "$work/dom"
[ "$(grep -o '<svg ' "$work/dom" | wc -l)" = 4 ]

(exec -a opdiff "$1" run --target faulty:attention-top-left --path bf16 --html "$work/page.html") >/dev/null || [ $? = 1 ]
browse --window-size=1060,1110 --screenshot="$2"
[ -s "$2" ]
echo "the page loads, with its four pictures"
