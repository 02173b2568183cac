"""The state of the git checkout that the working folder is in."""

import subprocess
from typing import NamedTuple


class Checkout(NamedTuple):
    """None is unknown."""

    commit: str | None = None
    dirty: bool | None = None


Origin = tuple[str | None, Checkout]
"""When a run began, and on which code."""


def current_checkout() -> Checkout:
    commit = _git("rev-parse", "--verify", "--quiet", "HEAD")
    if not commit:
        return Checkout()
    changes = _git("status", "--porcelain", "--untracked-files=no")
    return Checkout(commit, None if changes is None else bool(changes))


def _git(*words: str) -> str | None:
    command = ["git", "--no-optional-locks", *words]  # a lock could fail the user's own command
    try:
        done = subprocess.run(command, capture_output=True, timeout=5, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
