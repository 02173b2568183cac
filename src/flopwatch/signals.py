"""Treats a request to end the process as Ctrl-C is treated, so that finished work is saved."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Iterator

_PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def interruptible(*also: str, resend: bool = True) -> Iterator[None]:
    """Raise `KeyboardInterrupt` in the block on the first SIGTERM, SIGHUP or signal in `also`.

    With `resend`, the signal takes its usual course after the block. One that the program handles
    or ignores, as under nohup, is left alone.
    """
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a closing terminal sends two, and the second would stop the saving
            raise KeyboardInterrupt

    fatal = [
        each
        for each in signal.Signals
        if each.name in {"SIGTERM", "SIGHUP", *also}
        and signal.getsignal(each) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    for each in fatal:
        signal.signal(each, interrupt)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
        if received and resend:
            signal.raise_signal(received[0])


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
