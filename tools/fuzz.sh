#!/usr/bin/env bash
# Fuzzes each target in turn: fuzz.sh TIME [PATTERN]. A finding lands in its
# package's testdata/fuzz, where it is a plain test from then on.
set -euo pipefail

targets=$(git grep --untracked -Eo '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func | |' | grep -E "${2:-.}") ||
  { echo "fuzz: no package or target matches '${2:-}'; try ONLY=patch" >&2; exit 1; }
failed=0
while read -r dir target; do
  echo "== $dir $target"
  # Unbounded, shrinking the inputs that it keeps would take most of the time.
  go test "./$dir" -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 50x </dev/null || failed=1
done <<<"$targets"
exit $failed
