#!/usr/bin/env bash
# Fuzzes each target in turn: fuzz.sh TIME [PATTERN]. A finding lands in its
# package's testdata/fuzz, where it is a plain test from then on.
set -euo pipefail

failed=0
while read -r dir target; do
  echo "== $dir $target"
  go test "./$dir" -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 5s </dev/null || failed=1
done < <(git grep --untracked -Eo '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func | |' | grep -E "${2:-.}")
exit $failed
