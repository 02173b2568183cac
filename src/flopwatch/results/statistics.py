"""Medians, and intervals for them."""

import functools
import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

Interval = tuple[float, float]

NOISY = 0.05
"""A wider spread is worth a warning."""
_MOST_FREEDOM = 200
_FEWEST_FOR_RANKS = 6  # the range of five values holds the median only 94% of the time


@functools.cache
def student_point(risk: float, freedom: int) -> float:
    """The value that Student's t exceeds, in either direction, with the chance `risk`."""
    freedom, low, high = min(freedom, _MOST_FREEDOM), 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if 1 - _within(angle, freedom) > risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| < sqrt(freedom) * tan(angle): a finite series in the cosine."""
    odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's interval for the geometric mean of two or more positive values."""
    logs = [math.log(value) for value in values]
    reach = student_point(0.05, len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    return math.exp(fmean(logs) - reach), math.exp(fmean(logs) + reach)


def median_interval(values: Sequence[float]) -> Interval:
    """An interval for the median of independent positive values, from their ranks if enough."""
    ordered = sorted(values)
    if len(ordered) >= _FEWEST_FOR_RANKS:
        rank = _outer_rank(len(ordered))
        return ordered[rank], ordered[-1 - rank]
    if len(ordered) == 1:
        return ordered[0], ordered[0]
    return hull(mean_interval(ordered), (ordered[0], ordered[-1]))


@functools.cache
def _outer_rank(count: int) -> int:
    """The most values that can be left out at each end, keeping the chance of a miss under 5%."""
    if count > 200:
        return math.floor((count - 1) / 2 - 0.98 * math.sqrt(count))
    tail, rank = 1, 0
    while (tail := tail + math.comb(count, rank + 1)) <= 0.025 * 2**count:
        rank += 1
    return rank


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def summarize(turns: Sequence[Sequence[float]]) -> tuple[float, Interval]:
    """The median of all samples, and its interval.

    Samples of one turn share whatever the machine was doing then, so they are not independent.
    The interval therefore also covers that of the turns' medians.
    """
    samples = [sample for turn in turns for sample in turn]
    between = median_interval([median(turn) for turn in turns])
    return median(samples), hull(median_interval(samples), between)


def spread(value: float, interval: Sequence[float]) -> float:
    """How far the interval reaches from the value, as a share of it."""
    return max(value - interval[0], interval[1] - value) / value
