"""Names that keep apart the files which many machines write into one folder."""

import hashlib
import os
import platform
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.errors import InputError


def slurm_node() -> str | None:
    """Slurm's name for this machine, which need not be its host name."""
    return os.environ.get("SLURMD_NODENAME") or None


def file_name(devices: Sequence[str]) -> str:
    """Such as `gpu07-8gpu-cpu-5d41402abc-20260314T092653589Z-9f3c1e.json`.

    The digest is of the cards' UUIDs: under a launcher, every task may call its card `cuda:0`.
    The time and the random ending give each run a file of its own.
    """
    host = slurm_node() or platform.node()
    cards = [gpu(index).uuid for index in map(gpu_index, devices) if index is not None]
    kinds = [f"{len(cards)}gpu"] * bool(cards) + ["cpu"] * ("cpu" in devices)
    digest = hashlib.sha256(repr((host, sorted(cards))).encode()).hexdigest()[:10]
    stem = re.sub(r"[^\w.-]", "_", host, flags=re.ASCII).lstrip(".-")[:100] or "host"
    moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%f")[:-3] + "Z"
    return f"{'-'.join([stem, *kinds, digest, moment, secrets.token_hex(3)])}.json"


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {folder}: {error.strerror}; choose another folder.") from None
