"""Timing by the GPU's own records of its kernels and copies, through CUPTI."""

import contextlib
import ctypes
import functools
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from flopwatch.errors import FlopwatchError, UnavailableError
from flopwatch.results.timeline import covered
from flopwatch.timing.device import Blocker, QueuedWatch
from flopwatch.timing.subject import Subject

BLOCKING_KERNEL = "flopwatch_block"
_KINDS = ("CONCURRENT_KERNEL", "MEMCPY", "MEMCPY2", "MEMSET")
_BUFFER_BYTES = 2**18


class Activity(NamedTuple):
    start: int
    end: int
    name: str
    device: int = 0


class Tracer:
    tick = 1e-9
    """The seconds in one unit of the timestamps."""

    def __init__(self, cupti: Any) -> None:
        self._cupti = cupti
        self._activities: list[Activity] = []

    def receive(self, records: list[Any]) -> None:
        for record in records:
            kind = self._cupti.ActivityKind(record.kind).name
            if kind in _KINDS:
                name = record.name if kind == "CONCURRENT_KERNEL" else kind.lower().rstrip("2")
                self._activities.append(Activity(record.start, record.end, name, record.device_id))

    def collect(self) -> list[Activity]:
        """What has ended since the last call, in order of start."""
        self._cupti.activity_flush_all(1)
        found, self._activities = self._activities, []
        return sorted(found)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing meanwhile."""
        for kind in _KINDS:
            self._cupti.activity_disable(self._cupti.ActivityKind[kind])
        yield  # an error ends the measurement, and resuming on a broken GPU could hide it
        for kind in _KINDS:
            self._cupti.activity_enable(self._cupti.ActivityKind[kind])

    def calibrate(self, spin: Callable[[float], None]) -> None:
        """Check the clock against `spin`, which runs a kernel of a given length and waits.

        A profiler that has run before us may have left CUPTI counting in other units.
        """
        lengths = (10e-6, 110e-6, 510e-6)
        for _attempt in range(3):
            for length in (0, *lengths):
                spin(length)
            ticks = [activity.end - activity.start for activity in self.collect()][-3:]
            if len(ticks) != len(lengths) or not 0 < ticks[0] < ticks[2]:
                continue
            tick = (lengths[2] - lengths[0]) / (ticks[2] - ticks[0])
            if all(
                -1e-6 < count * tick - true < 3e-6
                for count, true in zip(ticks, lengths, strict=True)
            ):
                self.tick = 1e-9 if math.isclose(tick, 1e-9, rel_tol=0.004) else tick
                return
        raise UnavailableError("CUPTI's records do not match kernels of known length")


@contextlib.contextmanager
def tracing() -> Iterator[Tracer]:
    """Record device activity."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.autograd._profiler_enabled():
        raise UnavailableError("torch.profiler is using CUPTI")
    try:
        from cupti import cupti
    except ImportError:
        raise UnavailableError("cupti-python is not installed") from None

    tracer = Tracer(cupti)
    with contextlib.ExitStack() as stack:
        try:
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), tracer.receive)
            for kind in _KINDS:
                cupti.activity_enable(cupti.ActivityKind[kind])
                stack.callback(cupti.activity_disable, cupti.ActivityKind[kind])
        except Exception as error:  # noqa: BLE001 (loading the library can raise anything)
            with contextlib.suppress(Exception):
                stack.close()
            raise UnavailableError(f"CUPTI does not start ({error})") from None
        try:
            yield tracer
        finally:
            tracer.collect()  # leave no record behind for the next reader


def after_each_blocking_kernel(activities: Sequence[Activity]) -> list[list[Activity]]:
    """Split the activities at each blocking kernel, and drop those of other GPUs."""
    groups: list[list[Activity]] = []
    device = None
    for activity in activities:
        if activity.name == BLOCKING_KERNEL:
            groups.append([])
            device = activity.device
        elif activity.device == device:
            groups[-1].append(activity)
    return groups


def span(activities: Sequence[Activity]) -> int:
    """The time from the first start to the last end."""
    return max(activity.end for activity in activities) - activities[0].start


def union(activities: Sequence[Activity]) -> float:
    return covered((activity.start, activity.end) for activity in activities)


@functools.lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    """Demangle a name, or return it as it is if the C++ library cannot."""
    if not symbol.startswith("_Z"):
        return symbol
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return symbol
    demangle.restype = ctypes.c_void_p
    address = demangle(symbol.encode(), None, None, None)
    if not address:
        return symbol
    name = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return name.removeprefix("void ").replace("(anonymous namespace)::", "")


class CuptiWatch(QueuedWatch):
    timer = "cupti"
    uncertainty = 0.0
    unqueued_basis = "busy"

    def __init__(
        self, subject: Subject, blocker: Blocker, wall: float, records: Tracer, **options: Any
    ) -> None:
        super().__init__(subject, blocker, wall, **options)
        self._records = records
        self._is_call: list[bool] = []  # for each blocking kernel since the last reading
        self._empty_turns = 0
        self.kernel_ticks: Counter[str] = Counter()
        self.busy: list[float] = []
        """For each sample, the time during which anything ran."""

    def untraced(self) -> contextlib.AbstractContextManager[None]:
        """For many calls between turns, whose records would take long to read."""
        return self._records.paused()

    def _untimed(self) -> None:
        self._blocker.block(0)
        self._is_call.append(False)

    def _timed(self, call: Callable[[], object]) -> object:
        self._is_call.append(True)
        return call()

    def _read(self, valid: list[bool], *, queued: bool) -> list[float]:
        groups = after_each_blocking_kernel(self._records.collect())
        is_call, self._is_call = self._is_call, []
        if len(groups) != len(is_call) or any(
            a.end < a.start or not a.start for g in groups for a in g
        ):
            raise FlopwatchError(
                "CUPTI lost records; stop any other profiler, or use the events timer"
            )
        calls = [group for group, timed in zip(groups, is_call, strict=True) if timed]
        kept = [group for group, counts in zip(calls, valid, strict=True) if counts and group]
        self._empty_turns = 0 if kept else self._empty_turns + any(valid)
        if self._empty_turns > 10:
            raise FlopwatchError(
                "the function has stopped giving the GPU work; it must work on each call"
            )
        for group in kept:
            for start, end, name, _ in group:
                self.kernel_ticks[name] += end - start
        busy = [max(union(group), 1) * self._records.tick for group in kept]
        self.busy += busy
        return [max(span(group), 1) * self._records.tick for group in kept] if queued else busy
