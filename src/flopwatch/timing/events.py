"""Timing by CUDA events around a queued call: the fallback where CUPTI cannot be used."""

from collections.abc import Callable
from typing import Any

from flopwatch.timing.device import Blocker, QueuedWatch
from flopwatch.timing.subject import Subject

_SHORTEST_KERNEL = 0.5e-6


class EventWatch(QueuedWatch):
    """Times between two events, less the `overhead` that they add to a known kernel."""

    timer = "events"
    unqueued_basis = "elapsed"

    def __init__(
        self, subject: Subject, blocker: Blocker, wall: float, overhead: float, **options: Any
    ) -> None:
        super().__init__(subject, blocker, wall, **options)
        self._overhead = overhead
        self._times: list[float] = []

    @property
    def uncertainty(self) -> float:
        """How far a time may be off. Unless the call is queued, that includes launch delays."""
        return 2e-6 if self.queued else 30e-6

    def _timed(self, call: Callable[[], object]) -> object:
        value = call()
        self._blocker.mark_end()
        return value

    def _call(self, *, queued: bool) -> bool:
        held = super()._call(queued=queued)
        self._times.append(max(self._blocker.elapsed() - self._overhead, _SHORTEST_KERNEL))
        return held

    def _read(self, valid: list[bool], *, queued: bool) -> list[float]:  # noqa: ARG002
        times, self._times = self._times, []
        return [seconds for seconds, counts in zip(times, valid, strict=True) if counts]
