#!/usr/bin/env bash
# Usage: api-diff.sh APIDIFF BASE
# Fails if the working tree breaks the Go API or the flags of the commit BASE, or changes what that had stored.
set -euo pipefail
cd "$(dirname "$0")/.."
apidiff=$1 base=$2 module=$(go list -m)

if ! git cat-file -e "$base^{commit}" 2>/dev/null; then
  echo "the base commit $base is not in this clone; fetch its history, or name another with BASE=" >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/base"
git archive "$base" | tar -x -C "$work/base"
(cd "$work/base" && "$apidiff" -m -w ../base.api "$module")
"$apidiff" -m -w "$work/head.api" "$module"

# flags lists each command with each of its flags, from the reference that a test keeps true.
flags() {
  awk -F ' [|] ' '/^[|] `--/ { gsub(/[|` ]/, "", $1); n = split($2, commands, ", "); for (i = 1; i <= n; i++) print commands[i], $1 }' "$1/docs/cli.md" | sort
}

[ -n "$(flags "$work/base")" ] || { echo "docs/cli.md of $base has no table of flags" >&2 && exit 1; }
{
  # SchemaVersion is meant to rise, and CONTRIBUTING.md exempts the others.
  "$apidiff" -m -incompatible "$work/base.api" "$work/head.api" 2>"$work/log" |
    sed -E '/store.SchemaVersion: value changed|store\.OnDriver:|Router\)\.Part:|conformance\.Database\./d' ||
    { cat "$work/log" >&2 && exit 1; }
  comm -23 <(flags "$work/base") <(flags .) | sed 's/.*/- outbox &: removed/'
  git diff --name-only --no-renames --diff-filter=DM "$base" -- store/migrations 'store/*/migrations/*' 'store/testdata/v*' | sed 's/.*/- &: changed after its release/'
} >"$work/breaks"
if [ -s "$work/breaks" ]; then
  echo "incompatible with $base:" >&2
  cat "$work/breaks" >&2
  exit 1
fi
echo "compatible with $base"
