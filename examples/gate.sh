#!/usr/bin/env bash
# Fails a pull request whose timed tests are more than 5% slower than its base's.
# Run it at the top of a checkout: gate.sh origin/main src tests/test_speed.py
# The second argument is the folder that holds your package, so that each side imports its own.
set -euo pipefail
base=$1 source=$2
shift 2
[[ $source != /* && -d $source ]] || { echo "$source is no folder of this checkout." >&2; exit 2; }
work=$(mktemp -d)
trap 'git worktree remove --force "$work/base"; rm -rf "$work"' EXIT
git worktree add --quiet --detach "$work/base" "$base"

# Add a build step here if your package needs one.
time_tests() {
    PYTHONPATH=$PWD/$source python -m pytest --quiet "$@" >&2 || [ $? = 1 ] ||
        { echo "pytest could not run these tests in $PWD, so nothing was compared."; exit 2; }
}

# Taking turns, both sides meet the same neighbours. A test that fails is recorded as failed.
for _ in $(seq "${REPEATS:-5}"); do
    (cd "$work/base" && time_tests "$@" --flopwatch-out="$work/old/")
    time_tests "$@" --flopwatch-out="$work/new/"
done
python -m flopwatch compare "$work/old" "$work/new" --fail-above 5% --format markdown
