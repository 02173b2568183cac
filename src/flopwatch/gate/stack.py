"""Within a side's process: starts the stack at the same offset on both sides of a pair.

Linux draws that offset for each process, and it can change the time of vectorised code by a fifth.
"""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
_PAGE, _ALIGNMENT = 4096, 16
_MOST_ARGUMENTS = 1024  # that ctypes takes


def stack_offset() -> int:
    """Where the stack ends in its page, as of this call."""
    pointer = Path("/proc/thread-self/syscall").read_bytes().split()[-2]
    return int(pointer, 16) % _PAGE


def call_with_stack_at(seed: int, function: Callable[[], T]) -> T:
    """Call `function` at an offset that depends only on `seed`, where the system tells offsets."""
    wanted = seed % (_PAGE // _ALIGNMENT)
    try:
        stack_offset()
    except (OSError, IndexError, ValueError):
        return function()
    for count in range(_MOST_ARGUMENTS):
        if _call_below(count, stack_offset) // _ALIGNMENT == wanted:
            break
    return _call_below(count, function)


def _call_below(arguments: int, function: Callable[[], T]) -> T:
    """Call it from C, below that many unused arguments. Python has no `alloca`."""
    outcome: list[Any] = [None, None]

    def callback() -> None:
        try:
            outcome[0] = function()
        except BaseException as error:  # noqa: BLE001 (ctypes would only print it)
            outcome[1] = error

    ctypes.PYFUNCTYPE(None)(callback)(*[None] * arguments)
    value, error = outcome
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]
