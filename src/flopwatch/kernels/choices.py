"""The variants that `--autotune` has chosen."""

from flopwatch.kernels import store

_own: dict[str, str] = {}  # this process's choices, which hold even if the cache is read-only
_changes = 0


def changes() -> int:
    """How many choices this process has made."""
    return _changes


def kept(key: str) -> str:
    """The chosen variant's name, or an empty string."""
    return _own.get(key) or (store.get("choices", key) or b"").decode()


def keep(key: str, name: str) -> None:
    global _changes
    _changes += 1
    _own[key] = name
    store.put("choices", key, name.encode())
