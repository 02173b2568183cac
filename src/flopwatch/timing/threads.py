"""This process's threads: waiting until they are idle, and seeing if others take their cores."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from flopwatch.devices.cpu import allowed_cpus
from flopwatch.timing.subject import Clock, real_time

_TASKS = Path("/proc/self/task")
_PATIENCE = 0.5
_PAUSE, _IDLE, _LONGEST_WORK = 1e-3, 1e-5, 2.0  # seconds
_THREAD_CLOCK = 6  # the low bits of Linux's ID for a thread's CPU clock


def _task_files(name: str) -> Iterator[tuple[int, str]]:
    for task in _TASKS.iterdir() if _TASKS.is_dir() else ():
        try:
            yield int(task.name), (task / name).read_text(errors="replace")
        except OSError:  # the thread has ended
            continue


def others_are_running() -> bool:
    """Does any other thread of ours want a core just now?"""
    if not _TASKS.is_dir():
        before = time.process_time()
        time.sleep(0.02)
        return time.process_time() - before > 0.005
    return bool(_running_threads() - {threading.get_native_id()})


def _running_threads() -> set[int]:
    return {task for task, text in _task_files("stat") if text.rpartition(") ")[2][:1] == "R"}


def seconds_queued() -> float:
    """How long this thread has waited for a core so far. Zero where the system does not say."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) * 1e-9
    except OSError:
        return 0.0


class Handover:
    """Between contenders, waits for the last one's thread pool to stop spinning.

    A pool spins for up to a tenth of a second after a call, and would halve its rival's speed.
    """

    def __init__(
        self,
        busy: Callable[[], bool] = others_are_running,
        now: Clock = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._busy, self._now, self._sleep = busy, now, sleep
        self._holder: int | None = None
        self._gave_up = False

    def __call__(self, contender: int) -> None:
        if contender == self._holder or self._gave_up:
            return
        self._holder = contender
        deadline = self._now() + _PATIENCE
        while self._busy():
            if self._now() > deadline:  # some thread never rests, so waiting is no use
                self._gave_up = True
                return
            self._sleep(0.002)


class Contention:
    """Measures how long other processes keep our threads waiting for a core."""

    def __init__(self) -> None:
        self._start = self._totals()

    @staticmethod
    def _totals() -> tuple[float, float, float, float]:
        fields = [text.split() for _, text in _task_files("schedstat")]
        ran, queued = (sum(int(row[i]) for row in fields) * 1e-9 for i in (0, 1))
        cores = psutil.cpu_times(percpu=True)
        allowed = [cores[i] for i in allowed_cpus() if i < len(cores)]
        busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in allowed)
        return ran, queued, busy - sum(os.times()[:4]), real_time()

    def share(self) -> float:
        """The share of their time that our threads spent queueing for a core."""
        ran, queued, foreign, elapsed = (
            b - a for a, b in zip(self._start, self._totals(), strict=True)
        )
        # Our own threads can crowd each other too, and the system counts in steps of 10 ms.
        if foreign < 0.03 + 0.1 * elapsed or ran <= 0 or queued <= 0:
            return 0.0
        return min(queued, foreign) / (ran + queued)


class PythonThreads:
    """Notices a call that hands its work to another Python thread, and does not wait for it.

    Make it before the first call. Native thread pools do not count, since they spin when idle.
    """

    def __init__(self) -> None:
        self._idle_at_first = not _cpu_seconds() or any(
            _cpu_seconds_during(_pause) < _IDLE for _ in range(2)
        )

    def outlast(self, ready: Callable[[], Callable[[], object]]) -> bool:
        """Do other threads work mostly after each call returns? `ready` prepares a call."""
        if not self._idle_at_first or not _cpu_seconds():
            return False
        votes: list[bool] = []  # a busy machine can spoil a trial
        while votes.count(True) < 3 and votes.count(False) < 3:
            deadline, call = real_time() + _LONGEST_WORK, ready()
            while _cpu_seconds_during(_pause) >= _IDLE:
                if real_time() > deadline:
                    return True
            start = time.thread_time()
            during = _cpu_seconds_during(call)
            own, after = time.thread_time() - start, _cpu_seconds_during(_pause)
            if during + after < _IDLE:
                return False
            votes.append(after > max(_IDLE, during, own / 2))
        return votes[-1]


def _pause() -> None:
    """Give other threads a moment, and more if a busy machine has kept them from a core."""
    for _ in range(20):
        time.sleep(_PAUSE)
        if _running_threads().isdisjoint(_cpu_seconds()):
            return


def _cpu_seconds() -> dict[int, float]:
    """The CPU time of each other Python thread. Only Linux has a safe way to ask."""
    times = {}
    for thread in threading.enumerate() if sys.platform == "linux" else ():
        if thread.native_id and thread is not threading.current_thread():
            with contextlib.suppress(OSError):  # it has ended
                times[thread.native_id] = time.clock_gettime(~thread.native_id << 3 | _THREAD_CLOCK)
    return times


def _cpu_seconds_during(action: Callable[[], object]) -> float:
    """Total other threads' CPU time during `action`. One that ends counts as a pause's worth."""
    before = _cpu_seconds()
    action()
    after = _cpu_seconds()
    ended = len(before.keys() - after.keys())
    return sum(now - before.get(thread, 0) for thread, now in after.items()) + ended * _PAUSE
