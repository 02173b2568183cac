"""A GPU's clock moves in steps, so samples that all agree still leave some doubt."""

from flopwatch.results.result import GPU_TIMERS
from flopwatch.results.statistics import Interval, hull

_GPU_TICK = 32e-9


def tick_interval(seconds: float, timer: str | None) -> Interval:
    """The true times that this timer's median would round to `seconds`."""
    reach = min(_GPU_TICK, seconds) / 2 if timer in GPU_TIMERS else 0
    return seconds - reach, seconds + reach


def with_ticks(interval: Interval, seconds: float, timer: str | None) -> list[float]:
    return list(hull(interval, tick_interval(seconds, timer)))
