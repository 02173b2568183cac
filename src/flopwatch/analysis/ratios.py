"""Computes the ratio of a case's times in two runs, and its interval."""

import math
from statistics import NormalDist, fmean

from flopwatch.results.repeats import medians_by_pair, process_medians
from flopwatch.results.result import GPU_TIMERS, Result
from flopwatch.results.statistics import Interval, student_point
from flopwatch.results.ticks import ratio_with_ticks

RISK = 0.05
"""The chance that any interval of a comparison misses the truth."""
FEWEST_PROCESSES = 3
"""Fewer processes than this say almost nothing about how processes differ."""
CPU_SCATTER, GPU_SCATTER = 0.1, 0.02
"""The standard deviation between processes that is assumed where it was not measured."""
_ENOUGH_PROCESSES = 5
_LEAST_SCATTER = 0.002  # a timer's ticks can make several medians exactly equal


def time_change(old: Result, new: Result, cases: int) -> tuple[float, Interval]:
    """Return the new time over the old, and an interval that holds jointly with the other `cases`.

    This is Welch's interval on the logarithms of the processes' medians, with the risk shared
    among the cases (Bonferroni). If the processes took turns, it comes from the pairs' ratios.
    """
    assert old.seconds
    assert new.seconds
    if paired := paired_logs(old, new):
        ratio, interval = _paired_change(paired, RISK / cases, _assumed_scatter(new))
        return ratio, ratio_with_ticks(interval, ratio, old, new)
    logs = [[math.log(value) for value in process_medians(result)] for result in (old, new)]
    risk = RISK / cases
    if any(FEWEST_PROCESSES <= len(own) < _ENOUGH_PROCESSES for own in logs):
        # With so few, Student's t is so wide that a doubling could pass. The assumed scatter then
        # stands in for the missing processes, and the two intervals share the risk.
        reach = min(
            _half_width(old, new, logs, risk / 2, least) for least in (0, _ENOUGH_PROCESSES)
        )
    else:
        reach = _half_width(old, new, logs, risk, 0)
    middle = fmean(logs[1]) - fmean(logs[0])
    ratio = new.seconds / old.seconds
    interval = math.exp(middle - reach), math.exp(middle + reach)
    return ratio, ratio_with_ticks(interval, ratio, old, new)


def paired_logs(old: Result, new: Result) -> list[float]:
    """The logarithm of the ratio in each pair of processes that took turns, if there are enough."""
    before, after = medians_by_pair(old), medians_by_pair(new)
    logs = [math.log(after[pair] / before[pair]) for pair in before if pair in after]
    return logs if len(logs) >= FEWEST_PROCESSES else []


def _paired_change(logs: list[float], risk: float, assumed: float) -> tuple[float, Interval]:
    """Compute a trimmed mean's Tukey-McLaughlin interval, widened for a test after each pair.

    Trimming is for the odd process whose memory is badly laid out. The look after n pairs takes
    the risk 0.4 risk / n. Looks are correlated, and the tests show by simulation that all of them
    together stay within `risk`.
    """
    count, cut = len(logs), max(len(logs) - _ENOUGH_PROCESSES, 0) // 4
    kept = sorted(logs)[cut : count - cut]
    winsorized = kept[:1] * cut + kept + kept[-1:] * cut
    error = max(_scatter(winsorized), _LEAST_SCATTER) * math.sqrt(
        (count - 1) / (len(kept) * (len(kept) - 1))
    )
    middle, risk = fmean(kept), 0.4 * risk / count
    reach = min(student_point(risk, len(kept) - 1) * error, 100)
    if count < _ENOUGH_PROCESSES:  # Student's t is so wide that a doubling could pass
        generous = max(math.sqrt(2) * assumed, 2 * _scatter(logs))
        reach = min(reach, NormalDist().inv_cdf(1 - risk / 2) * generous / math.sqrt(count))
    return math.exp(middle), (math.exp(middle - reach), math.exp(middle + reach))


def _half_width(
    old: Result, new: Result, logs: list[list[float]], risk: float, least: int
) -> float:
    """Half the interval, in logarithms. Each side is padded to `least` with assumed processes."""
    seen = [_scatter(own) for own in logs]
    variances, welch_sum = [], 0.0
    for result, own, scatter in zip((old, new), logs, seen, strict=True):
        assumed = _assumed_scatter(result)
        if len(own) >= FEWEST_PROCESSES:
            freedom, assumed_count = len(own) - 1, max(least - len(own), 0)
            blend = (freedom * scatter**2 + assumed_count * max(assumed, scatter) ** 2) / (
                freedom + assumed_count
            )
            variances.append(max(blend, _LEAST_SCATTER**2) / len(own))
            welch_sum += variances[-1] ** 2 / (freedom + assumed_count)
        else:
            within = math.log1p(result.spread or 0) / 2 if len(own) == 1 else 0
            variances.append((max(assumed, *seen) ** 2 + within**2) / len(own))
    variance = sum(variances)
    if welch_sum:
        factor = student_point(risk, int(variance**2 / welch_sum + 1e-9))
    else:
        factor = NormalDist().inv_cdf(1 - risk / 2)
    return min(factor * math.sqrt(variance), 100)


def _assumed_scatter(result: Result) -> float:
    return GPU_SCATTER if result.timer in GPU_TIMERS else CPU_SCATTER


def _scatter(values: list[float]) -> float:
    """Compute the standard deviation. The standard library's is exact, and many times slower."""
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1))
