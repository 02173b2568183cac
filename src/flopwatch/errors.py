"""The exceptions that Flopwatch raises on purpose. Each message names a cause and a remedy."""

import contextlib
import errno
import math
import numbers
import os
import reprlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TypeGuard

WRONG = "wrong answer"
"""Part of the reason of every result that failed its check. Stored files have it, so it stays."""
_FULL = "free some space, in the temporary folder too, or point TMPDIR elsewhere"
_LACKS = {
    os.strerror(errno.ENOSPC): _FULL,
    os.strerror(errno.EDQUOT): _FULL,
    "No usable temporary directory": _FULL,
    os.strerror(errno.EFBIG): "raise `ulimit -f`",
    os.strerror(errno.EMFILE): "raise `ulimit -n`",
    "can't start new thread": "raise `ulimit -u`",
}


class FlopwatchError(Exception):
    """Base of our errors. The command line prints one as a single line, without a traceback."""


class InputError(FlopwatchError, ValueError):
    """An argument, option or file is wrong."""


class UnavailableError(FlopwatchError):
    """This machine or library cannot do what was asked. A case that meets it is skipped."""


class FailedError(FlopwatchError, AssertionError):
    """A result failed, and the caller asked for an exception."""


def describe(error: BaseException) -> str:
    """An exception as one line, with its type unless it is one of ours."""
    text = " ".join(str(error).split())
    if isinstance(error, FlopwatchError):
        return text
    return f"{type(error).__name__}: {text}"[:600].removesuffix(": ")


def exhaustion(error: BaseException | str) -> str | None:
    """Name the resource that has run out and the remedy, if that is the error's cause.

    It goes by the text, since importers and compilers pass on nothing else.
    """
    if isinstance(error, MemoryError):
        return "out of memory; free some, or raise `ulimit -v`"
    if isinstance(error, InputError):  # it has its own remedy
        return None
    text = str(error)
    return next((f"{lack}; {cure}" for lack, cure in _LACKS.items() if lack in text), None)


def shown(value: object) -> str:
    """A short `repr` of a user's value for a message, however large or deep the value is."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python prints no number of thousands of digits
        return "too large"


def is_finite(value: object) -> TypeGuard[float]:
    """Whether a user's value is a number that a float can hold."""
    try:
        return isinstance(value, numbers.Real) and math.isfinite(value)
    except OverflowError:
        return False


def require_posix() -> None:
    if sys.platform == "win32":
        raise UnavailableError(
            "measuring needs Linux or macOS; on Windows, run Flopwatch in WSL (wsl --install)."
        )


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    """Unlike `catch_warnings`, this does not make Python forget which warnings it has shown."""
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters[:] = [each for each in filters if each is not ignore]
