#!/usr/bin/env bash
# Fails a pull request whose timed tests are more than 5% slower than its base's.
# Run it at the top of a checkout: gate.sh origin/main tests/test_speed.py
set -euo pipefail
base=$1
shift
work=$(mktemp -d)
trap 'git worktree remove --force "$work/base"; rm -rf "$work"' EXIT
git worktree add --quiet --detach "$work/base" "$base"

# Each side must import its own code. Add a build step here if yours needs one.
time_tests() { PYTHONPATH=src python -m pytest --quiet "$@" >&2 || [ $? = 1 ]; }

# Taking turns, both sides meet the same neighbours. A test that fails is recorded as failed.
for _ in $(seq "${REPEATS:-5}"); do
    (cd "$work/base" && time_tests "$@" --flopwatch-out="$work/old/")
    time_tests "$@" --flopwatch-out="$work/new/"
done
python -m flopwatch compare "$work/old" "$work/new" --fail-above 5% --format markdown
