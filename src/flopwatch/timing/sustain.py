"""Holding a case under load, to see the rate that heat and power allow for good."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

from flopwatch.timing.subject import Clock, Stopwatch, Subject
from flopwatch.timing.telemetry import Recorder, Source

_STRETCH = 0.1
_SHORTEST_ENERGY_WINDOW = 1.0  # NVML's counter moves in steps of up to 0.1 s


def sustain(
    subject: Subject,
    watch: Stopwatch,
    seconds: float,
    *,
    drain: Callable[[], None],
    sensor: Source | None,
    alive: Callable[[], None],
    now: Clock = time.perf_counter,
) -> dict[str, Any]:
    """Call back to back, with a short timed turn after each stretch. The second half counts."""
    recorder = sensor and Recorder(sensor, _STRETCH, now)
    start = now()
    samples: list[float] = []
    calls = 0
    original = subject.calls

    def counting(call: Callable[[], object]) -> Callable[[], object]:
        def counted() -> object:
            nonlocal calls
            calls += 1
            return call()

        return counted

    def load_until(end: float) -> None:
        while True:
            alive()
            stretch_end = min(now() + _STRETCH, end)
            while now() < stretch_end:
                value = None
                for _ in range(batch):
                    value = subject.calls[next(subject.order)]()
                if subject.wait:
                    subject.wait(value)
                drain()
            samples.extend(watch.take(watch.turn))
            if recorder:
                recorder.offer()
            if now() >= end:
                return

    batch = max(1, min(500, int(0.02 / median(watch.take(watch.turn)))))
    if sensor:  # a GPU's timers do not see the counting
        subject.calls = [counting(call) for call in original]
    try:
        load_until(start + seconds / 2)
        samples.clear()
        calls, halfway, energy_before = 0, now(), sensor and sensor.energy()
        load_until(halfway + seconds / 2)  # whole, even if a stall made the first half late
        window, energy_after = now() - halfway, sensor and sensor.energy()
    finally:
        subject.calls = original

    joules = None
    if energy_before and energy_after and window >= _SHORTEST_ENERGY_WINDOW:
        joules = energy_after - energy_before
    return {
        "duration": now() - start,
        "seconds": median(samples),
        "power": joules and joules / window,
        "energy_per_call": joules and joules / calls,
        "telemetry": recorder and recorder.finish(),
    }
