#!/usr/bin/env bash
# Usage: lint-changed.sh LINTER [BASE]
# Lints each package with a Go file that differs from the merge base with BASE, whether committed or not.
# BASE is by default the upstream of main, or else main.
set -euo pipefail
cd "$(dirname "$0")/.."
linter=$1
base=${2:-$(git rev-parse --verify --quiet 'main@{upstream}' 2>/dev/null || echo main)}
since=$(git merge-base HEAD "$base")
files=$(git diff --name-only --no-renames "$since" -- '*.go' && git ls-files --others --exclude-standard -- '*.go')

failed=0
for module in . bench examples/nats; do
  packages=()
  for dir in $(for file in $files; do dirname "$file"; done | sort -u); do
    # A package that was deleted has no Go file left.
    if compgen -G "$dir/*.go" >/dev/null && [ "$(go -C "$dir" env GOMOD)" -ef "$module/go.mod" ]; then
      packages+=("$PWD/$dir")
    fi
  done
  if [ ${#packages[@]} -gt 0 ]; then
    (cd "$module" && "$linter" run "${packages[@]}") || failed=1
  fi
done
exit "$failed"
