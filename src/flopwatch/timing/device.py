"""Queues each call behind a blocking kernel, so that Python's delays are not timed on a GPU."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import median
from typing import Protocol

from flopwatch.collector import collector_paused
from flopwatch.timing.subject import Clock, Subject

_LEAD_IN_BELOW = 0.02
_MOST_TIMEOUTS = 3


class Blocker(Protocol):
    """A kernel that holds back every stream of one GPU. `kernels.probes` has the real one."""

    def block(self, patience: float) -> None:
        """Hold later work until `unblock`, or for `patience` seconds, so nothing can deadlock."""

    def unblock(self) -> None: ...

    def drain(self) -> None:
        """Wait for all work on the GPU."""

    def gave_up(self) -> bool:
        """Did the last blocking kernel time out? Valid after `drain`."""

    def mark_end(self) -> None:
        """Record an event behind the work queued so far, on every stream."""

    def elapsed(self) -> float:
        """The seconds from the blocking kernel's end to that event. Valid after `drain`."""


def caller_seconds(
    subject: Subject, blocker: Blocker, budget: float, now: Clock = time.perf_counter
) -> float:
    """Measure what a caller waits for one call and its work, with no blocking and no tracing."""
    end = now() + budget
    waits: list[float] = []
    with collector_paused():
        while not waits or (len(waits) < 25 and now() < end):
            index = next(subject.order)
            if subject.prepare:
                subject.prepare(index)
            blocker.drain()
            start = now()
            value = subject.calls[index]()
            if subject.wait:
                subject.wait(value)
            blocker.drain()
            waits.append(now() - start)
    return median(waits)


class QueuedWatch(ABC):
    """What the CUPTI and the event stopwatch share."""

    turn = 0.0002
    unqueued_basis: str
    """What its samples measure once calls are no longer queued."""

    def __init__(
        self,
        subject: Subject,
        blocker: Blocker,
        wall: float,
        *,
        rivals: bool = False,
        now: Clock = time.perf_counter,
    ) -> None:
        """`wall` is about how long a caller waits for one call."""
        self._subject, self._blocker, self._wall, self._now = subject, blocker, wall, now
        self.calls = self._timeouts = 0
        self.bases: set[str] = set()
        """What its samples so far have measured."""
        # After a rival's turn, one call refills the caches with this one's code.
        self._lead_in = int(rivals and wall < _LEAD_IN_BELOW)

    @property
    def queued(self) -> bool:
        """False once the call has shown that it waits for the GPU, or overfills its queue."""
        return self._timeouts < _MOST_TIMEOUTS

    def stop_queueing(self) -> None:
        """Forget the samples so far, and time later calls without queueing them."""
        self._timeouts, self.bases = _MOST_TIMEOUTS, set()

    def take(self, seconds: float) -> list[float]:
        lost_turns = 0
        while True:
            held: list[bool] = []
            queued, lead_in = self.queued, self._lead_in
            with collector_paused():
                end = self._now() + seconds
                while len(held) <= lead_in or (self._now() < end and queued == self.queued):
                    held.append(self._call(queued=queued))
                    if len(held) == 1 and self._wall < seconds:  # tracing restarts slowly
                        end = self._now() + seconds
            # A call that outlasted its blocking kernel has Python's delays in it.
            valid = [i >= lead_in and (was_held or not queued) for i, was_held in enumerate(held)]
            if samples := self._read(valid, queued=queued):
                self.bases.add("span" if queued else self.unqueued_basis)
                return samples
            lost_turns += not any(valid)
            if lost_turns >= _MOST_TIMEOUTS:  # some calls are held, but not those that count
                self._timeouts = _MOST_TIMEOUTS

    def _call(self, *, queued: bool) -> bool:
        subject, blocker = self._subject, self._blocker
        self.calls += 1
        index = next(subject.order)
        if subject.prepare:
            self._untimed()
            subject.prepare(index)
            blocker.drain()
        blocker.block(0.002 + 3 * self._wall if queued else 0)
        try:
            value = self._timed(subject.calls[index])
        finally:
            blocker.unblock()
        if subject.wait:
            subject.wait(value)
        blocker.drain()
        held = not blocker.gave_up()
        if self.queued:
            self._timeouts = 0 if held else self._timeouts + 1
        return held

    def _untimed(self) -> None:  # noqa: B027
        """Work that must not count is about to start."""

    @abstractmethod
    def _timed(self, call: Callable[[], object]) -> object:
        """Make the call, behind the blocking kernel."""

    @abstractmethod
    def _read(self, valid: list[bool], *, queued: bool) -> list[float]:
        """The times of the valid ones among the calls since the last reading."""
