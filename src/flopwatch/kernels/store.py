"""The cache of builds and tuning choices on disk.

An entry is one file, named by the hash of its key and replaced in one step, so concurrent
processes need no lock. It starts with its own checksum, so a damaged entry reads as missing.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from flopwatch.files import write_atomically


def folder() -> Path:
    return Path(os.environ.get("FLOPWATCH_CACHE") or platformdirs.user_cache_dir("flopwatch"))


def get(kind: str, key: str) -> bytes | None:
    try:
        stored = _path(kind, key).read_bytes()
    except OSError:
        return None
    checksum, value = stored[:32], stored[32:]
    return value if hashlib.sha256(value).digest() == checksum else None


def put(kind: str, key: str, value: bytes) -> None:
    """Keep a value if the cache can be written. If not, the next process only works again."""
    path = _path(kind, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, hashlib.sha256(value).digest() + value)


def _path(kind: str, key: str) -> Path:
    return folder() / kind / hashlib.sha256(key.encode()).hexdigest()[:40]
