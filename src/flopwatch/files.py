"""Reading text as people save it, and writing files that are never seen half done."""

import codecs
import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from flopwatch.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, most_megabytes: int) -> str:
    """The file's text, from UTF-8, UTF-16 or UTF-32 with or without a mark, or Windows-1252."""
    limit = most_megabytes * 2**20
    try:
        with path.open("rb") as file:
            data = None if os.fstat(file.fileno()).st_size > limit else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path.") from None
    if data is None or len(data) > limit:
        raise InputError(f"{path}: larger than {most_megabytes} MB; split it into smaller files.")
    try:
        return _decode(data)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not a text file, or cut short; save it as UTF-8 text.") from None


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    even, odd = data[:200:2].count(0), data[1:200:2].count(0)
    if max(even, odd) > len(data[:200]) // 4:
        return data.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        if b"\0" in data:
            raise
        return data.decode("cp1252")


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that others see it whole or not at all."""
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = _draft_beside(path)
    try:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: Path, option: str = "--out") -> None:
    """Refuse a destination now, not after the work that should go into it."""
    try:
        if path.is_dir():
            raise InputError(f"{option} {path}: it is a folder; name a file in it.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"{option} {path}: the file is read-only; choose another.")
        if path.is_file() or not path.exists():
            draft = _draft_beside(path.resolve())
            draft.touch()
            draft.unlink()
    except OSError as error:
        raise InputError(
            f"{option} {path}: cannot write there ({error.strerror}); "
            "choose a folder that exists and that you may write to."
        ) from None


def make_folder(folder: Path, option: str = "--out") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{option} {folder}: {error.strerror}; choose another folder.") from None


def require_distinct(out: Path, inputs: Iterable[str | Path]) -> None:
    """Refuse a destination that is one of the command's inputs."""
    for source in inputs:
        with contextlib.suppress(OSError):
            if out.samefile(source):
                raise InputError(
                    f"--out {out}: that would overwrite an input; choose another name."
                )


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}.tmp")
