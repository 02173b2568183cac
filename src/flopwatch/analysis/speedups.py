"""Each implementation's speed over its baseline's."""

from collections.abc import Sequence
from typing import NamedTuple

from flopwatch.analysis.verdict import MARGIN, TOO_WIDE, time_ratio
from flopwatch.results.cases import split_by_device
from flopwatch.results.grouping import grouped
from flopwatch.results.result import Result
from flopwatch.results.statistics import Interval


class Speedup(NamedTuple):
    ratio: float
    """The baseline's time over this one's: above 1 is faster."""
    interval: Interval
    tie: bool
    """As in a race's verdict."""

    @property
    def mark(self) -> str:
        low, high = self.interval
        return "" if not self.tie else "tie" if high < low * TOO_WIDE else "tie?"


def is_baseline(result: Result) -> bool:
    return result.baseline == (result.contender or result.backend)


def speedups(results: Sequence[Result]) -> dict[int, Speedup]:
    """Map each timed result's `id` to its speedup, if its baseline has a time for the case."""
    found = {}
    compared = (result for result in results if result.baseline is not None)
    for rivals in grouped(compared, lambda result: result.race or result.name).values():
        for own in split_by_device(rivals):
            timed = [result for result in own if result.ok and result.seconds]
            bases = {result.key[-1]: result for result in timed if is_baseline(result)}
            for result in timed:
                if base := bases.get(result.key[-1]):
                    found[id(result)] = speedup(result, base)
    return found


def speedup(result: Result, base: Result) -> Speedup:
    if result is base:
        return Speedup(1.0, (1.0, 1.0), tie=False)
    ratio, (low, high) = time_ratio(base, result)
    if high > low * TOO_WIDE:  # a few disturbed turns can contradict the times shown beside it
        assert base.seconds
        assert result.seconds
        ratio = base.seconds / result.seconds
        low, high = min(low, ratio), max(high, ratio)
    return Speedup(ratio, (low, high), tie=low <= MARGIN and high >= 1 / MARGIN)
