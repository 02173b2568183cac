"""Where a result file goes. In a folder, each run of each machine gets a name of its own."""

import hashlib
import os
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flopwatch.errors import InputError
from flopwatch.files import as_path, make_folder, require_no_source, require_writable

Destination = str | os.PathLike[str]

OUR_NAME = re.compile(
    r"(?P<series>(?P<host>.+?)(?:-[0-9]+gpu(?:-cpu)?|-cpu)-[0-9a-f]{10})"
    r"(?:-(?P<moment>[0-9]{8}T[0-9]{9})Z-[0-9a-f]{6})?\.json"
)
_RENDERINGS = {".html", ".htm", ".md", ".csv"}


def prepare_destination(given: Destination, option: str = "--out") -> None:
    """Check before measuring that the destination is writable, and create it if it is a folder."""
    path = as_path(given, option)
    if _is_folder(given):
        make_folder(path, option)
        path /= "results.json"
    elif path.suffix.lower() in _RENDERINGS:
        raise InputError(
            f"{option} {given}: a result file is JSON, so end its name in .json; "
            f"`flopwatch report FILE.json --out {path.name}` then renders it."
        )
    elif path.suffix == ".py":
        raise InputError(
            f"{option} {given}: that would overwrite Python source; name a .json file first."
        )
    require_no_source(path, option, json_only=True)
    require_writable(path, option)


def result_path(given: Destination, machine: Mapping[str, Any], *, cpu: bool) -> Path:
    """The file itself, or a new one in a folder. `cpu` says whether the CPU is measured."""
    return Path(given, _file_name(machine, cpu)) if _is_folder(given) else Path(given)


def _is_folder(given: Destination) -> bool:
    """Whether it names a folder. Unlike with a `Path`, a trailing slash counts and "" does not."""
    return os.fspath(given).endswith("/") or os.path.isdir(given)  # noqa: PTH112


def _file_name(machine: Mapping[str, Any], cpu: bool) -> str:
    """Name a run's file, such as `gpu07-8gpu-cpu-5d41402abc-20260314T092653589Z-9f3c1e.json`.

    The digest is of the cards' UUIDs: under a launcher, every task may call its card `cuda:0`.
    The time and the random ending give each run a file of its own.
    """
    host = str(machine.get("node") or machine.get("host") or "")
    cards = [device["uuid"] for device in machine.get("devices") or () if device.get("uuid")]
    kinds = [f"{len(cards)}gpu"] * bool(cards) + ["cpu"] * (cpu or not cards)
    digest = hashlib.sha256(repr((host, sorted(cards))).encode()).hexdigest()[:10]
    stem = re.sub(r"[^\w.-]", "_", host, flags=re.ASCII).lstrip(".-")[:100] or "host"
    moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S%f")[:-3] + "Z"
    return f"{'-'.join([stem, *kinds, digest, moment, secrets.token_hex(3)])}.json"
